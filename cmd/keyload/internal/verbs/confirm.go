package verbs

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/cmd/keyload/internal/remote"
	"github.com/keyload/keyload/commands"
)

// destructiveMutations names the mutations that remove data.
var destructiveMutations = map[protoreflect.Name]string{
	"delete_document": "delete the document",
	"erase_document":  "erase the document",
	"erase_message":   "erase the message",
	"cancel":          "cancel the message",
	"purge":           "purge events of",
	"erase":           "erase the bodies of events of",
	"delete_stream":   "delete the stream",
}

// mayDestroy reports whether some request of this verb needs confirmation.
func (v *verb) mayDestroy() bool { return v.op.Destructive || v.op == commands.OpPutResource.Operation }

// describeLoss says what a request would destroy, or nothing if it needs no confirmation.
func (v *verb) describeLoss(ctx context.Context, c *remote.Cluster, request commands.Request) (string, error) {
	if !v.mayDestroy() || v.yes {
		return "", nil
	}
	action := strings.Replace(v.name, "/", " ", 1) + " " + subject(request.ProtoReflect())
	switch r := request.(type) {
	case *commands.CommitRequest:
		if action = describeCommitLoss(r); action == "" {
			return "", nil
		}
	case *commands.PutPrincipalRequest:
		known, err := remote.Call(ctx, c, commands.OpListPrincipals, &commands.ListRequest{Paging: &commands.Paging{Prefix: r.Name, Limit: 1}})
		if err != nil || len(known.Principals) == 0 || known.Principals[0].Name != r.Name {
			return "", err
		}
		action = "replace all grants of " + r.Name
	case *commands.PutResourceRequest:
		retain := r.GetSettings().GetRetain().AsDuration()
		if retain == 0 {
			return "", nil
		}
		action = fmt.Sprintf("purge, now and from now on, all events older than %v of the topic %s", retain, r.Name)
	case *commands.DeleteResourceRequest:
		return fmt.Sprintf("delete the %s %s, with all that it holds, in all partitions of %s", r.Kind, r.Name, c.DescribeDatabase(r.Meta)), nil
	case *commands.DeletePartitionRequest:
		r.Meta.Partition = r.Name
		action = "delete all data, groups and schedules"
	case *commands.DeleteDatabaseRequest:
		r.Meta.Database = r.Name
		return "delete everything in " + c.DescribeDatabase(r.Meta), nil
	default:
		action = "run " + action
	}
	if v.op.Admin {
		return action + " at " + c.Addresses[0], nil
	}
	return action + " in " + c.DescribeScope(request.GetMeta()), nil
}

func describeCommitLoss(request *commands.CommitRequest) (action string) {
	others := -1
	for _, mutation := range request.Mutations {
		mutation.ProtoReflect().Range(func(kind protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			if loss := destructiveMutations[kind.Name()]; loss != "" {
				if pointers := mutation.Erase.GetPointers(); len(pointers) > 0 {
					loss = "erase " + strings.Join(pointers, ", ") + " from events of"
				}
				action = cmp.Or(action, loss+" "+subject(value.Message()))
				others++
			}
			return true
		})
	}
	if others > 0 {
		action += fmt.Sprintf(", and make %d more such changes,", others)
	}
	return action
}

// subject joins the names in a message.
func subject(m protoreflect.Message) string {
	var names []string
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		switch f := fields.Get(i); {
		case !m.Has(f) || f.IsList():
		case f.Kind() == protoreflect.StringKind:
			names = append(names, m.Get(f).String())
		case f.Name() == "log":
			names = append(names, subject(m.Get(f).Message()))
		}
	}
	return strings.Join(names, "/")
}
