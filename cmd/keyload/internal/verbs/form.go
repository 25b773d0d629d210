package verbs

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/terminal"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
	"github.com/keyload/keyload/internal/secrets"
)

type object map[string]jsontext.Value

var exactStrings = jsontext.PreserveRawStrings(true)

// A form turns a command line into a request, by way of the JSON that HTTP would take.
type form struct {
	op       *commands.Operation
	mutation protoreflect.FieldDescriptor // if the verb commits one mutation

	meta, own, event []*field
	args             []*field
	body             string
	bodyIsArg        bool
}

var scopeFields = []protoreflect.Name{"tenant", "database", "partition"}

func newForm(name string, op *commands.Operation, mutation protoreflect.FieldDescriptor) *form {
	f := &form{op: op, mutation: mutation, bodyIsArg: wordings[name].args == "body"}
	for _, fd := range schema.Fields(op.Method.Input()) {
		switch isMeta := fd.Parent().Name() == "Meta"; {
		case isMeta && appliesTo(op, fd.Name()):
			f.meta = append(f.meta, &field{FieldDescriptor: fd})
		case !isMeta && mutation == nil:
			f.own = append(f.own, &field{FieldDescriptor: fd})
		}
	}
	if mutation != nil {
		f.own = fieldsOf(mutation.Message())
		if events := mutation.Message().Fields().ByName("events"); events != nil {
			f.event = without(fieldsOf(events.Message()), "erased")
		}
	}
	if strings.HasPrefix(name, "topics/") {
		f.own = without(f.own, "set", "stream")
	}
	all := f.fields()
	for arg := range strings.FieldsSeq(wordings[name].args) {
		if i := slices.IndexFunc(all, func(c *field) bool { return string(c.Name()) == arg }); i >= 0 {
			f.args = append(f.args, all[i])
		}
	}
	if wordings[name].args == "" {
		f.args = slices.DeleteFunc(slices.Clone(f.own), func(c *field) bool { return !schema.RuleOf(c).GetRequired() })
	}
	return f
}

// appliesTo picks the shared fields that get a flag here. The scope's flags belong to the target.
func appliesTo(op *commands.Operation, name protoreflect.Name) bool {
	switch name {
	case "command_id":
		return op.Kind == commands.KindWrite || op == commands.OpGetReceipt.Operation
	case "intent":
		return op == commands.OpCommit.Operation || op == commands.OpGetReceipt.Operation
	case "consistency", "min_position":
		return op.Kind == commands.KindRead || op.Kind == commands.KindStream
	}
	return !slices.Contains(scopeFields, name)
}

func fieldsOf(message protoreflect.MessageDescriptor) (fields []*field) {
	for _, fd := range schema.Fields(message) {
		fields = append(fields, &field{FieldDescriptor: fd})
	}
	return fields
}

func without(fields []*field, names ...protoreflect.Name) []*field {
	return slices.DeleteFunc(fields, func(f *field) bool { return slices.Contains(names, f.Name()) })
}

func (f *form) fields() []*field { return slices.Concat(f.own, f.event, f.meta) }

// addTo declares the flags and arguments.
func (f *form) addTo(cmd *cobra.Command) {
	for _, c := range f.fields() {
		c.addTo(cmd)
	}
	for _, c := range f.args {
		arg := strings.ToUpper(string(c.Name()))
		if c.IsList() {
			arg += "..."
		}
		cmd.Use += " " + arg
		// An argument can be given as a flag too, which only needs saying if there is more to say.
		cmd.Flags().Lookup(flagName(c.Name())).Hidden = schema.Describe(c.FieldDescriptor) == "" && schema.RuleOf(c).GetOneOf() == nil
	}
	if f.bodyIsArg {
		cmd.Use += " BODY"
	}
	cmd.Flags().StringVar(&f.body, "body", "", "All fields as one `JSON` object. Flags and arguments override it.")
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) < len(f.args) {
			return schema.RuleOf(f.args[len(args)]).GetOneOf(), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// takeArgs gives the arguments to those of their fields that no flag has set.
func (f *form) takeArgs(args []string) error {
	if f.bodyIsArg && f.body == "" && len(f.own[0].texts) == 0 {
		if len(args) > 0 {
			f.body, args = args[0], args[1:]
		} else if !terminal.Is(os.Stdin) {
			f.body = "-"
		}
	}
	for _, c := range f.args {
		if len(args) > 0 && c.IsList() {
			c.texts, args = append(c.texts, args...), nil
		} else if len(args) > 0 && len(c.texts) == 0 {
			c.texts, args = args[:1], args[1:]
		}
	}
	if len(args) > 0 {
		return options.Usagef("there are more arguments than this command takes; quote JSON, and names with spaces")
	}
	for _, c := range f.fields() {
		if c.Name() == "key" && len(c.texts) > 0 && secrets.LooksLikeKey(c.texts[0]) {
			return options.Usagef("--key is the key that orders messages, and would be stored; give your own key with --key-file or KEYLOAD_KEY")
		}
	}
	return nil
}

// request builds and checks the request.
func (f *form) request(cmd *cobra.Command, args []string) (commands.Request, error) {
	if err := f.takeArgs(args); err != nil {
		return nil, err
	}
	body, err := f.compose()
	if err != nil {
		return nil, err
	}
	for _, name := range scopeFields {
		if flag := cmd.Flag(string(name)); flag.Changed {
			if body[flag.Name], err = jsontext.AppendQuote(nil, flag.Value.String()); err != nil {
				return nil, options.Usagef("%s is not valid UTF-8", name)
			}
		}
	}
	request := f.op.NewRequest()
	ownID := body["command_id"] == nil && f.op.Kind == commands.KindWrite
	if ownID { // The client makes one up, but the check wants one now.
		body["command_id"] = jsontext.Value(`"later"`)
	}
	if err = commands.DecodeJSON(body.encode(), request); err == nil {
		// Check blanks a scope that is named "default", which would let a variable's take its place.
		database, partition := request.GetMeta().GetDatabase(), request.GetMeta().GetPartition()
		if err = f.op.Check(request); err == nil {
			request.GetMeta().Database, request.GetMeta().Partition = database, partition
			if ownID {
				request.GetMeta().CommandId = ""
			}
		}
	}
	if errors.Is(err, commands.Validation) {
		return nil, options.Usagef("%s", f.inUsersTerms(commands.AsProblem(err).Detail))
	}
	return request, err
}

func (f *form) compose() (object, error) {
	var in input
	body := object{}
	if f.body != "" {
		value, err := in.json(f.body)
		if err != nil {
			return nil, fmt.Errorf("the body %w", err)
		}
		if value.Kind() == '[' && f.bodyIsArg {
			body["mutations"] = value
		} else if value.Kind() != '{' || json.Unmarshal(value, &body) != nil {
			return nil, options.Usagef("the body must be a JSON object")
		} else if f.bodyIsArg && body.isMutation() {
			return nil, options.Usagef("the body is one mutation, and must be a list of them; put it in [ ]")
		}
	}
	event := object{}
	if err := errors.Join(body.fill(f.own, &in), event.fill(f.event, &in)); err != nil {
		return nil, err
	}
	if len(event) > 0 && body["events"] != nil {
		return nil, options.Usagef("give either one event, as TYPE and DATA, or a list with --events")
	} else if f.event != nil && body["events"] == nil {
		body["events"] = list(event.encode())
	}
	if f.mutation != nil {
		body = object{"mutations": list(object{string(f.mutation.Name()): body.encode()}.encode())}
	}
	return body, body.fill(f.meta, &in)
}

func (o object) isMutation() bool {
	kinds := schema.Fields(new(commands.Mutation).ProtoReflect().Descriptor())
	return slices.ContainsFunc(kinds, func(kind protoreflect.FieldDescriptor) bool { return o[string(kind.Name())] != nil })
}

func (o object) fill(fields []*field, in *input) (err error) {
	for _, c := range fields {
		if len(c.texts) > 0 {
			if o[string(c.Name())], err = c.value(in); err != nil {
				return err
			}
		}
	}
	return nil
}

// encode cannot fail, since each value has been checked. It keeps payloads exactly.
func (o object) encode() jsontext.Value {
	encoded, _ := json.Marshal(o, exactStrings)
	return encoded
}

func list(item jsontext.Value) jsontext.Value { return slices.Concat([]byte("["), item, []byte("]")) }

// inUsersTerms takes the commit out of the path of a field that the user gave by itself.
func (f *form) inUsersTerms(detail string) string {
	if f.mutation == nil {
		return detail
	}
	if rest, ok := strings.CutPrefix(detail, "mutations[0]."+string(f.mutation.Name())); ok {
		detail = strings.TrimPrefix(rest, ".")
	}
	if strings.HasPrefix(detail, " ") {
		return "this command" + detail
	}
	if !slices.ContainsFunc(f.own, func(c *field) bool { return c.Name() == "events" && len(c.texts) > 0 }) {
		return strings.TrimPrefix(detail, "events[0].")
	}
	return detail
}
