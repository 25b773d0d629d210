package verbs

import (
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// A field collects what the command line says about one field of a request. It is a pflag.Value.
type field struct {
	protoreflect.FieldDescriptor
	texts []string
}

func flagName(name protoreflect.Name) string { return strings.ReplaceAll(string(name), "_", "-") }

func (f *field) addTo(cmd *cobra.Command) {
	name, rule := flagName(f.Name()), schema.RuleOf(f)
	usage := schema.Describe(f.FieldDescriptor)
	if choices := rule.GetOneOf(); len(choices) > 0 {
		usage += " One of: " + strings.Join(choices, ", ") + "."
	}
	if short, ok := shorthands[f.messageName()]; ok {
		usage += " JSON, or " + short.shape + "."
	}
	if rule.GetRequired() {
		usage += " Required."
	}
	if reworded, ok := rewordings["--"+name]; ok {
		usage = reworded + " " + schema.VersionNote(f.FieldDescriptor)
	}
	if flag := cmd.Flags().VarPF(f, name, "", strings.TrimSpace(usage)); f.Kind() == protoreflect.BoolKind {
		flag.NoOptDefVal = "true"
	}
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(rule.GetOneOf(), cobra.ShellCompDirectiveNoFileComp))
}

func (f *field) messageName() protoreflect.Name {
	if f.Message() == nil {
		return ""
	}
	return f.Message().Name()
}

func (f *field) String() string { return "" }

func (f *field) Type() string {
	switch {
	case f.messageName() == "Duration":
		return "DURATION"
	case f.messageName() == "Timestamp":
		return "TIME"
	case f.Kind() == protoreflect.BytesKind || f.Kind() == protoreflect.MessageKind:
		return "JSON"
	case f.IsList():
		return "LIST"
	case f.Kind() == protoreflect.BoolKind:
		return "bool"
	case f.Kind() == protoreflect.StringKind:
		return "TEXT"
	}
	return "N"
}

func (f *field) Set(text string) (err error) {
	items := []string{text}
	switch {
	case len(f.texts) > 0 && !f.IsList():
		return errors.New("it was given already")
	case f.Type() == "LIST" && strings.Contains(text, "\n"):
		return errors.New("it has several lines; separate the items with commas")
	case f.Type() == "LIST" && text != "":
		items, err = csv.NewReader(strings.NewReader(text)).Read()
	}
	f.texts = append(f.texts, items...)
	return err
}

// value gives the field as JSON.
func (f *field) value(in *input) (jsontext.Value, error) {
	var items []jsontext.Value
	for _, text := range f.texts {
		item, err := f.item(text, in)
		if err != nil {
			return nil, fmt.Errorf("%s %w", f.Name(), err)
		}
		if !f.IsList() || item.Kind() == '[' && len(f.texts) == 1 {
			return item, nil
		}
		items = append(items, item)
	}
	return json.Marshal(items, exactStrings)
}

func (f *field) item(text string, in *input) (jsontext.Value, error) {
	switch f.Kind() {
	case protoreflect.BoolKind:
		yes, err := strconv.ParseBool(text)
		if err != nil {
			return nil, options.Usagef("must be true or false")
		}
		return json.Marshal(yes)
	case protoreflect.Int32Kind:
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return nil, options.Usagef("must be a whole number")
		}
		return json.Marshal(n)
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			return nil, options.Usagef("must be a whole number that is not negative")
		}
		return json.Marshal(n)
	}
	short, hasShorthand := shorthands[f.messageName()]
	if f.Type() == "JSON" && (!hasShorthand || looksLikeJSON(text)) {
		return in.json(text)
	}
	if !utf8.ValidString(text) {
		return nil, options.Usagef("is not valid UTF-8")
	}
	if hasShorthand {
		if message := short.parse(text); message != nil {
			return commands.EncodeJSON(message)
		}
		return nil, options.Usagef("must be JSON, or have the form %s", short.shape)
	}
	// An unset shell variable must not turn into the default, which may select everything.
	if text == "" && f.Name() != "prefix" && f.Name() != "cursor" {
		return nil, options.Usagef("is empty; give it a value, or leave it out")
	}
	return jsontext.AppendQuote(nil, text)
}

func looksLikeJSON(text string) bool {
	return text == "-" || strings.IndexAny(strings.TrimSpace(text), "{[@") == 0
}

// shorthands spare the user the JSON of small messages. parse returns nil for another shape.
var shorthands = map[protoreflect.Name]struct {
	shape string
	parse func(text string) commands.Message
}{
	"Grant": {"KIND:RESOURCE=PERMISSION,…[/PARTITION][@DATABASE]", func(text string) commands.Message {
		kind, rest, _ := strings.Cut(text, ":")
		at := strings.LastIndex(rest, "=")
		permissions, database, limited := strings.Cut(rest[at+1:], "@")
		permissions, partition, narrowed := strings.Cut(permissions, "/")
		if at < 0 || limited && database == "" || narrowed && partition == "" {
			return nil
		}
		return &commands.Grant{Kind: kind, Resource: rest[:at], Database: database, Partition: partition, Permissions: strings.Split(permissions, ",")}
	}},
	"RateLimit": {"COUNT/DURATION, such as 10/1s", func(text string) commands.Message {
		number, duration, _ := strings.Cut(text, "/")
		count, countErr := strconv.ParseUint(number, 10, 32)
		per, perErr := time.ParseDuration(duration)
		if countErr != nil || perErr != nil {
			return nil
		}
		return &commands.RateLimit{Count: uint32(count), Per: durationpb.New(per)}
	}},
	"Source": {"set:NAME or topic:NAME", func(text string) commands.Message {
		if name, ok := strings.CutPrefix(text, "set:"); ok {
			return &commands.Source{Set: name}
		} else if name, ok := strings.CutPrefix(text, "topic:"); ok {
			return &commands.Source{Topic: name}
		}
		return nil
	}},
	"QueryItem": {"TAG,…, with type=TYPE for each type. Give the flag once for each item", func(text string) commands.Message {
		item := new(commands.QueryItem)
		for term := range strings.SplitSeq(text, ",") {
			if name, isType := strings.CutPrefix(term, "type="); isType {
				item.Types = append(item.Types, name)
			} else {
				item.Tags = append(item.Tags, term)
			}
		}
		return item
	}},
	"Index": {"NAME=POINTER,…", func(text string) commands.Message {
		if name, pointers, ok := strings.Cut(text, "="); ok {
			return &commands.Index{Name: name, Fields: strings.Split(pointers, ",")}
		}
		return nil
	}},
	"UniqueValue": {`POINTER=VALUE, where VALUE is JSON`, func(text string) commands.Message {
		if pointer, value, _ := strings.Cut(text, "="); jsontext.Value(value).IsValid() {
			return &commands.UniqueValue{Pointer: pointer, Value: []byte(value)}
		}
		return nil
	}},
}
