package fsm_test

import (
	"encoding/gob"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm"
	"github.com/keyload/keyload/fsm/internal/statepb"
	"github.com/keyload/keyload/internal/logentry"
	"github.com/keyload/keyload/internal/wire"
)

// TestRecordedLogs holds each version to its rules: the same entries give the same replies, byte for
// byte, and the same state. The log of a released version never changes. That of the newest is written
// by "go test ./fsm -record".
func TestRecordedLogs(t *testing.T) {
	operations, details := map[uint32]bool{}, map[string]bool{}
	for version := uint32(1); version <= fsm.Version; version++ {
		t.Run(fmt.Sprint("version-", version), func(t *testing.T) {
			eachRecording(t, logPath(version), func(rec *recording) {
				replay(t, rec)
				rec.cover(operations, details)
			})
		})
	}
	t.Run("coverage", func(t *testing.T) {
		for _, op := range commands.Operations() {
			if (op.Kind == commands.KindRead || op.Kind == commands.KindWrite) && !operations[op.Number] {
				t.Errorf("no recorded log calls %s", op.Name)
			}
		}
		recorded := append(slices.Collect(maps.Keys(details)), unrecordable...)
		for _, format := range refusalsInSource(t) {
			pattern := regexp.MustCompile(regexp.MustCompile(`%[a-z]`).ReplaceAllString(regexp.QuoteMeta(format), ".*"))
			if !slices.ContainsFunc(recorded, pattern.MatchString) {
				t.Errorf("no recorded log has the refusal %q", format)
			}
		}
	})
}

// unrecordable are the refusals that take damage, a node that lags or an open stream.
var unrecordable = []string{
	"the open offer of feed f is missing; release the feed, and open it again",
	"this node is behind the one that issued the cursor; try again, or read with min_position",
	"feed f was refreshed or released; tail it again if it is still open",
	"a follow reads forward without end; leave out direction and before",
}

func eachRecording(t *testing.T, path string, visit func(*recording)) {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacker, err := zstd.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	defer unpacker.Close()
	for decoder := gob.NewDecoder(unpacker); ; {
		rec := new(recording)
		if err := decoder.Decode(rec); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		visit(rec)
	}
}

func replay(t *testing.T, rec *recording) {
	r := emptyReplica(t, t.TempDir())
	defer r.close()
	for i, s := range rec.Steps {
		var got []answer
		switch r.now = s.Time; {
		case s.Restore != "":
			r.restore(s.Restore)
		case s.Operation != 0:
			got = []answer{r.replayRead(s)}
			got[0].Detail = s.Answers[0].Detail // No replica stores the words of a read.
		default:
			outcomes, err := r.applyEntry(logentry.Entry{Version: s.Version, Commands: s.Commands, Skipped: s.Skipped})
			r.must(err)
			if got = answersOf(outcomes); r.checksum != s.Checksum && slices.Equal(got, s.Answers) {
				t.Fatalf("%s, step %d, from %s: it writes something else. A changed rule must ask for its version.", rec.Test, i, s.describe(0))
			}
		}
		for j := range got {
			if got[j] != s.Answers[j] {
				t.Fatalf("%s, step %d, %s:\n got %v\nwant %v\nA changed rule must ask for its version.", rec.Test, i, s.describe(j), got[j], s.Answers[j])
			}
		}
	}
	if r.digest() != rec.Digest {
		t.Fatalf("%s ends in another state. A changed rule must ask for its version.", rec.Test)
	}
}

func (r *replica) replayRead(s step) answer {
	call := fsm.Call{Op: commands.ByNumber(s.Operation), KeyID: s.KeyID, Encoding: wire.JSON}
	call.Request = call.Op.NewRequest()
	r.must(errors.Join(call.Request.UnmarshalVTUnsafe(s.Request), call.Op.Check(call.Request)))
	reply, err := r.read(call, s.Receipt)
	return answerOf(reply, commands.AsProblem(err))
}

// call returns the operation of one of a step's answers, and its request.
func (s step) call(i int) (operation uint32, request []byte) {
	var command statepb.Command
	if len(s.Commands) == 0 || command.UnmarshalVTUnsafe(s.Commands[i]) != nil {
		return s.Operation, s.Request
	}
	return command.Operation, command.Request
}

func (s step) describe(i int) string {
	number, encoded := s.call(i)
	op := commands.ByNumber(number)
	if op == nil {
		return fmt.Sprint("chore ", number)
	}
	request := op.NewRequest()
	_ = request.UnmarshalVTUnsafe(encoded)
	text, _ := commands.EncodeJSON(request)
	return fmt.Sprintf("%s %.500s", op.Name, text)
}

func (rec *recording) cover(operations map[uint32]bool, details map[string]bool) {
	for _, s := range rec.Steps {
		for i, a := range s.Answers {
			if operation, _ := s.call(i); a.Code == "" {
				operations[operation] = true
			}
			details[a.Detail] = true
		}
	}
}

// refusalsInSource returns the wording of every refusal that a command can get from the rules.
func refusalsInSource(t *testing.T) (formats []string) {
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, ".pb.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok && isRefusal(call.Fun) {
				if literal, ok := call.Args[0].(*ast.BasicLit); ok {
					format, _ := strconv.Unquote(literal.Value)
					formats = append(formats, format)
				}
			}
		}
		return err
	})
	if err != nil || len(formats) == 0 {
		t.Fatalf("found %d refusals: %v", len(formats), err)
	}
	return formats
}

func isRefusal(function ast.Expr) bool {
	name := types.ExprString(function)
	return strings.HasPrefix(name, "commands.") && strings.HasSuffix(name, ".Errorf") || strings.HasSuffix(strings.ToLower(name), "overbudget")
}
