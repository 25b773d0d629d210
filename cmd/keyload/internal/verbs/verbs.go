// Package verbs makes `keyload NOUN VERB` of every operation in the catalog, and of every mutation.
package verbs

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/cmd/keyload/internal/options"
	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/internal/schema"
)

// A verb is one command, with what its flags have been given.
type verb struct {
	*form
	name   string
	target *remote.Target

	json, yes, all, follow bool
}

// Commands returns commit, and the nouns with their verbs.
func Commands(target *remote.Target) []*cobra.Command {
	var plain, holders []*cobra.Command
	holder := func(name, summary string) *cobra.Command {
		if i := slices.IndexFunc(holders, func(c *cobra.Command) bool { return c.Name() == name }); i >= 0 {
			return holders[i]
		}
		noun := options.Noun(name, summary)
		noun.PersistentFlags().AddFlagSet(target.Flags)
		holders = append(holders, noun)
		return noun
	}
	add := func(name string, op *commands.Operation, mutation protoreflect.FieldDescriptor) {
		cmd := (&verb{form: newForm(name, op, mutation), name: name, target: target}).command()
		if noun, _, hasNoun := strings.Cut(name, "/"); hasNoun {
			holder(noun, "").AddCommand(cmd)
		} else {
			cmd.Flags().AddFlagSet(target.Flags)
			plain = append(plain, cmd)
		}
	}
	for _, noun := range nouns {
		holder(noun.name, noun.summary)
	}
	for _, op := range commands.Operations() {
		add(op.Name, op, nil)
	}
	add("topics/read", commands.OpReadStream.Operation, nil)
	mutations := new(commands.Mutation).ProtoReflect().Descriptor().Fields()
	for _, m := range mutationVerbs {
		add(m.name, commands.OpCommit.Operation, mutations.ByName(protoreflect.Name(m.mutation)))
	}
	return append(plain, holders...)
}

func (v *verb) command() *cobra.Command {
	description, note := schema.Describe(v.op.Method), schema.VersionNote(v.op.Method)
	if v.mutation != nil {
		note = schema.VersionNote(v.mutation)
		description = schema.Describe(v.mutation.Message()) + " " + note
	}
	if reworded, ok := rewordings[v.name]; ok {
		description = reworded + " " + note
	}
	description = strings.TrimSpace(description)
	summary, _, _ := strings.Cut(description+" ", ". ")
	cmd := &cobra.Command{Use: v.name[strings.Index(v.name, "/")+1:], Short: summary, Long: description, RunE: v.run}
	for example := range strings.SplitSeq(wordings[v.name].examples, "\n") {
		cmd.Example += strings.TrimRight("  keyload "+strings.Replace(v.name, "/", " ", 1)+" "+example, " ") + "\n"
	}
	cmd.Example = strings.TrimSuffix(cmd.Example, "\n")
	if v.bodyIsArg || slices.ContainsFunc(v.fields(), func(f *field) bool { return f.Kind() == protoreflect.BytesKind }) {
		cmd.Long += "\n\nWherever JSON is expected, @FILE reads it from a file, and - from standard input."
	}

	flags := cmd.Flags()
	flags.SortFlags = false
	v.addTo(cmd)
	flags.BoolVar(&v.json, "json", false, "Prints the reply as HTTP would send it, one line for each.")
	if v.mayDestroy() {
		flags.BoolVarP(&v.yes, "yes", "y", false, "Asks for no confirmation.")
		flags.Lookup("yes").Hidden = v.mutation != nil && destructiveMutations[v.mutation.Name()] == ""
	}
	if v.op.Kind == commands.KindRead && hasPages(v.op) {
		flags.BoolVar(&v.all, "all", false, "Prints every page.")
	}
	if v.op == commands.OpReadStream.Operation || v.op == commands.OpReadEvents.Operation {
		flags.BoolVarP(&v.follow, "follow", "f", false, "Prints every page, and then each new event until Ctrl-C.")
	}
	return cmd
}

func hasPages(op *commands.Operation) bool {
	return slices.ContainsFunc(schema.Fields(op.Method.Output()), func(f protoreflect.FieldDescriptor) bool { return f.Name() == "has_more" })
}
