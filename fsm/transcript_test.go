package fsm_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/internal/logentry"
)

var update = flag.Bool("update", false, "rewrite the replies in testdata; read the diff afterwards")

// TestTranscripts plays each file in testdata on a fresh replica. Lines that start with "#" are
// comments, those that start with ">" are steps, and the rest are what the steps must answer.
//
//	> OPERATION {json}   a request; a stream is opened, and gives its first item
//	> full OPERATION …   the same, showing the fields that are usually left out
//	> look OPERATION …   whether a waiting receive would propose
//	> next               the open stream's next item
//	> as PRINCIPAL       who calls from now on, with the last key made for them
//	> after DURATION     moves the clock
//	> version N          an empty entry of that version; only the first step may lower it
//	> disk low|free      how the leader's disk is
//	> chores, reopen, restore
//
// Tokens and cursors show as $1, $2 and so on, and can be sent that way.
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no transcripts")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			p := &player{replica: newReplica(t, t.TempDir())}
			defer p.close()
			got := p.play(string(want))
			if *update {
				p.must(os.WriteFile(file, []byte(got), 0o644))
				return
			}
			wantLines := append(strings.Split(string(want), "\n"), "(the end)")
			for i, line := range append(strings.Split(got, "\n"), "(the end)") {
				if line != wantLines[i] {
					t.Fatalf("%s:%d\n got %s\nwant %s", file, i+1, line, wantLines[i])
				}
			}
		})
	}
}

type player struct {
	*replica
	sealed []string
	stream *fsm.Stream
	opened fsm.Call
}

var (
	sealedName  = regexp.MustCompile(`\$\d+`)
	sealedField = regexp.MustCompile(`"(token|cursor)":"([^"]+)"`)
	noise       = regexp.MustCompile(`,"((time|idempotency_key)":"[^"]*"|schema_version":1|erased":false|redacted":false)`)
)

func (p *player) play(script string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		step, isStep := strings.CutPrefix(strings.TrimSpace(line), "> ")
		if isStep || strings.HasPrefix(line, "#") || line == "\n" {
			out.WriteString(line)
		}
		if isStep {
			if answer := p.step(step); answer != "" {
				out.WriteString(answer + "\n")
			}
		}
	}
	return out.String()
}

func (p *player) step(step string) string {
	step = sealedName.ReplaceAllStringFunc(step, func(name string) string {
		n, _ := strconv.Atoi(name[1:])
		if n > len(p.sealed) {
			return name
		}
		return p.sealed[n-1]
	})
	step, full := strings.CutPrefix(step, "full ")
	switch word, rest, _ := strings.Cut(step, " "); word {
	case "as":
		p.principal = rest
	case "after":
		d, err := time.ParseDuration(rest)
		p.must(err)
		p.now = p.now.Add(d)
	case "version":
		version, err := strconv.Atoi(rest)
		p.must(err)
		_, err = p.applyEntry(logentry.Entry{Version: uint32(version)})
		p.must(err)
	case "disk":
		p.lowDisk = rest == "low"
	case "reopen":
		p.reopen()
	case "restore":
		p.restore("second")
	case "chores":
		return fmt.Sprint("chores=", p.runChores())
	case "next":
		return p.next(full)
	case "look":
		return p.look(rest)
	default:
		op, request, err := p.parse(word, rest)
		var reply commands.Message
		if err == nil && op.Kind == commands.KindStream {
			call, err := p.prepare(op, request)
			p.must(err)
			p.stream, p.opened = p.machine.Open(call), call
			return p.next(full)
		} else if err == nil {
			reply, err = p.do(op, request)
		}
		return p.show(reply, err, full)
	}
	return ""
}

func (p *player) next(full bool) string {
	item, wait, err := p.stream.Next(context.Background(), p.now)
	if item == nil && err == nil {
		return p.showWait(wait)
	}
	var empty commands.Message = new(commands.EventPage)
	if p.opened.Op == commands.OpTailEventFeed.Operation {
		empty = new(commands.Offer)
	}
	reply, err := p.decoded(p.opened, empty, item, err)
	return p.show(reply, err, full)
}

func (p *player) look(step string) string {
	operation, body, _ := strings.Cut(step, " ")
	op, request, err := p.parse(operation, body)
	p.must(err)
	call, err := p.prepare(op, request)
	p.must(err)
	ready, wait, err := p.machine.PeekReady(context.Background(), call, p.now)
	switch {
	case err != nil:
		return p.show(nil, err, false)
	case ready:
		return "ready"
	}
	return p.showWait(wait)
}

func (p *player) showWait(wait fsm.Wait) string {
	if wait.Due.IsZero() {
		return "waits"
	}
	return fmt.Sprint("waits ", wait.Due.Sub(p.now))
}

func (p *player) show(reply commands.Message, err error, full bool) string {
	hidden := []string{"incarnation", "position", "command_id", "time", "status"}
	if err != nil {
		if reply = commands.AsProblem(err); commands.AsProblem(err) == nil {
			p.t.Fatalf("the replica stopped: %v", err)
		}
		hidden = append(hidden, "detail")
	}
	encoded, err := commands.EncodeJSON(reply)
	p.must(err)
	text := sealedField.ReplaceAllStringFunc(string(encoded), func(field string) string {
		match := sealedField.FindStringSubmatch(field)
		if !slices.Contains(p.sealed, match[2]) {
			p.sealed = append(p.sealed, match[2])
		}
		return fmt.Sprintf(`"%s":"$%d"`, match[1], slices.Index(p.sealed, match[2])+1)
	})
	if full {
		return text
	}
	var fields []string
	for name, value := range gjson.Parse(noise.ReplaceAllString(text, "")).ForEach {
		if !slices.Contains(hidden, name.Str) && (name.Str != "has_more" && name.Str != "stored" || value.Bool()) {
			fields = append(fields, name.Str+"="+value.Raw)
		}
	}
	if fields == nil {
		return "done"
	}
	return strings.Join(fields, " ")
}
