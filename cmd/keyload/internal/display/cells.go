package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// A cell is one field of a reply, as text.
type cell struct {
	name, text string
	// isDefault cells are shown only in a column that has others.
	isDefault bool
	payload   bool
}

// usual holds the values that go without saying.
var usual = map[string]string{
	"generation": "1", "schema_version": "1", "erased": "false", "partly_erased": "false", "head": "0", "redacted": "false", "domain": commands.Default,
	"priority": "0", "all_partitions": "false", "blocked_estimated": "false", "alone": "false", "alone_waiting": "false", "limited": "false",
}

// flatten lists the fields of a message and of those in it. Lists of messages go to nested, if
// there is one, and otherwise into a cell.
func flatten(m protoreflect.Message, nested func(name string, list protoreflect.List)) []cell {
	var cells []cell
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		name, value := string(field.Name()), m.Get(field)
		switch compound := isCompound(field); {
		case name == "idempotency_key": // It is for programs, which have --json.
		case compound && field.IsList() && nested != nil && name != "indexes" && name != "builds":
			nested(name, value.List())
		case compound && !field.IsList():
			for _, c := range flatten(value.Message(), nested) {
				if nested != nil && !schema.RuleOf(field).GetEmbed() {
					c.name = name + "." + c.name
				}
				cells = append(cells, c)
			}
		case !m.IsValid() || field.HasPresence() && !m.Has(field):
			cells = append(cells, cell{name: name, isDefault: true})
		default:
			text := textOf(field, value)
			if name == "leader" && text == "" {
				text = "(none)"
			}
			cells = append(cells, cell{name, text, text == "" || text == usual[name], field.Kind() == protoreflect.BytesKind})
		}
	}
	return cells
}

func isCompound(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().ParentFile().Package() != "google.protobuf"
}

func textOf(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if !field.IsList() {
		return scalarText(field, value)
	}
	items := make([]string, value.List().Len())
	for i := range items {
		items[i] = scalarText(field, value.List().Get(i))
	}
	if isCompound(field) {
		return strings.Join(items, " ")
	}
	return strings.Join(items, ",")
}

func scalarText(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.Kind() == protoreflect.BytesKind {
		return string(value.Bytes())
	}
	if field.Message() == nil {
		return value.String()
	}
	switch m := value.Message().Interface().(type) {
	case *timestamppb.Timestamp:
		if field.Name() == "due" { // A claim must repeat it exactly.
			return m.AsTime().Format(time.RFC3339Nano)
		}
		return m.AsTime().Format(time.RFC3339)
	case *durationpb.Duration:
		return m.AsDuration().Round(time.Millisecond).String()
	case *commands.Grant:
		grant := m.Kind + ":" + m.Resource + "=" + strings.Join(m.Permissions, ",")
		if m.Partition != "" {
			grant += "/" + m.Partition
		}
		return strings.TrimSuffix(grant+"@"+m.Database, "@")
	case *commands.Index:
		return m.Name + "=" + strings.Join(m.Fields, ",")
	case *commands.Build:
		if m.Blocked != nil {
			return m.Index + m.Unique + " (blocked: " + m.Blocked.Detail + ")"
		} else if m.Done != nil {
			return fmt.Sprintf("%s (%d of %d)", m.Index+m.Unique, m.GetDone(), m.GetTotal())
		}
		return m.Index + m.Unique
	case *commands.Coverage:
		return m.Partition + "/" + m.Source.GetSet() + m.Source.GetTopic() + "@" + strconv.FormatUint(m.Checkpoint, 10)
	}
	return string(commands.AppendJSON(nil, value.Message().Interface().(commands.Message)))
}
