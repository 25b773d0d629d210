// Package display prints replies: as tables for people, or as the JSON that HTTP would send.
package display

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/commands"
)

// A table on a terminal shows this many characters of a payload.
const clipAt = 60

// A Printer prints the replies to one command. The pages of a list make one table.
type Printer struct {
	json    bool
	out     io.Writer
	clips   bool
	columns []column
	list    string // the name of the list, if the replies have one
	rows    int
}

type column struct {
	name  string
	width int // 0 while the column has nothing to show
}

// New returns a printer to standard output.
func New(json bool) *Printer {
	return &Printer{json: json, out: terminal.Guard(os.Stdout), clips: terminal.Is(os.Stdout)}
}

// Print prints one reply.
func (p *Printer) Print(reply commands.Message) (err error) {
	var text bytes.Buffer
	if p.json {
		text.Write(append(commands.AppendJSON(nil, reply), '\n'))
	} else {
		p.render(&text, reply)
	}
	_, err = text.WriteTo(p.out)
	return err
}

// Finish says so if the list was empty.
func (p *Printer) Finish() {
	if p.list != "" && p.rows == 0 {
		terminal.Note("No %s.", strings.Replace(p.list, "dead", "dead events", 1))
	}
}

func (p *Printer) render(w *bytes.Buffer, reply commands.Message) {
	var rows [][]cell
	facts := flatten(reply.ProtoReflect(), func(name string, list protoreflect.List) {
		p.list = name
		for i := range list.Len() {
			rows = append(rows, flatten(list.Get(i).Message(), nil))
		}
	})
	p.rows += len(rows)
	if _, isReceipt := reply.(*commands.Receipt); isReceipt && len(rows) == 1 {
		facts, rows = append(rows[0], facts...), nil
	} else if isReceipt {
		for i := range rows {
			rows[i] = append([]cell{{name: "mutation", text: fmt.Sprint(i)}}, rows[i]...)
		}
	}
	facts = slices.DeleteFunc(facts, func(c cell) bool { return c.isDefault || isEnvelope(reply, c.name) })
	width := 0
	for _, fact := range facts {
		width = max(width, len(fact.name))
	}
	for _, fact := range facts {
		fmt.Fprintf(w, "%-*s  %s\n", width, fact.name, terminal.Escape(fact.text))
	}
	if len(facts) > 0 && len(rows) > 0 {
		w.WriteByte('\n')
	}
	p.table(w, rows)
}

// isEnvelope picks the fields that matter to programs, which have --json.
func isEnvelope(reply commands.Message, name string) bool {
	switch reply.(type) {
	case *commands.ClusterStatus:
		return false
	case *commands.StreamPage, *commands.EventPage, *commands.Deliveries, *commands.EventDeliveries:
		return true
	}
	_, isWrite := reply.(interface{ GetStamp() *commands.Stamp })
	return slices.Contains([]string{"incarnation", "has_more", "cursor"}, name) || name == "position" && !isWrite || name == "time" && isWrite
}

// Table prints rows of plain text under a header.
func (p *Printer) Table(header []string, rows [][]string) error {
	cells := make([][]cell, len(rows))
	for i, row := range rows {
		for j, text := range row {
			cells[i] = append(cells[i], cell{name: header[j], text: text, isDefault: text == ""})
		}
	}
	var text bytes.Buffer
	p.table(&text, cells)
	_, err := text.WriteTo(p.out)
	return err
}

// table repeats the header only when a page brings a new column.
func (p *Printer) table(w *bytes.Buffer, rows [][]cell) {
	newColumn := false
	for _, row := range rows {
		slices.SortStableFunc(row, func(a, b cell) int { return cmp.Compare(columnRank(a.name), columnRank(b.name)) })
		if p.columns == nil {
			p.columns = make([]column, len(row))
		}
		for i := range row {
			c := &row[i]
			if c.text = terminal.Escape(c.text); c.payload && p.clips {
				c.text = clip(c.text)
			}
			if col := &p.columns[i]; !c.isDefault {
				newColumn = newColumn || col.width == 0
				*col = column{c.name, max(col.width, len(c.name), min(uniseg.StringWidth(c.text), 2*clipAt))}
			}
		}
	}
	if newColumn {
		p.line(w, func(i int) string { return strings.ToUpper(p.columns[i].name) })
	}
	for _, row := range rows {
		p.line(w, func(i int) string { return cmp.Or(row[i].text, "-") })
	}
}

// columnRank moves the widest columns to the end.
func columnRank(name string) int {
	return slices.Index([]string{"error", "token", "headers", "data"}, name)
}

func (p *Printer) line(w *bytes.Buffer, textAt func(i int) string) {
	padding := 0
	for i, col := range p.columns {
		if col.width > 0 {
			text := textAt(i)
			w.WriteString(strings.Repeat(" ", padding) + text)
			padding = max(col.width-uniseg.StringWidth(text), 0) + 2
		}
	}
	w.WriteByte('\n')
}

func clip(text string) string {
	characters := 0
	for i := range text {
		if characters++; characters > clipAt {
			return text[:i] + "…"
		}
	}
	return text
}
