package documents

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keyload/keyload/commands"
	"github.com/keyload/keyload/fsm/internal/kernel"
)

// shownDocument is the memory of one document in a reply.
type shownDocument struct {
	commands.Document
	time timestamppb.Timestamp
}

var shownArena = kernel.PerRequest[shownDocument]()

func showDocument(v *kernel.View, d *document) *commands.Document {
	shown := shownArena.New(v)
	shown.time.Seconds, shown.time.Nanos = d.Time/1e9, int32(d.Time%1e9)
	shown.Id, shown.Revision, shown.Time = d.id, d.Revision, &shown.time
	shown.Data, _, shown.Redacted = v.Redact(d.collection, d.Data, nil)
	return &shown.Document
}

func getDocument(v *kernel.View, m *commands.GetDocumentRequest) (*commands.FoundDocument, error) {
	collection, err := v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	id := m.Id
	if m.Unique != nil {
		if id, err = holderOf(v, collection, m.Unique); err != nil {
			return nil, err
		} else if id == "" {
			return nil, commands.NotFound.Errorf("no document of collection %q has this value at %s; check the value and the partition", collection.Name, m.Unique.Pointer)
		}
	}
	d := load(v, collection, id)
	if !d.exists() {
		return nil, d.notFound()
	}
	return &commands.FoundDocument{Cut: v.Cut(), Document: showDocument(v, d)}, nil
}

func getDocuments(v *kernel.View, m *commands.GetDocumentsRequest) (*commands.FoundDocuments, error) {
	collection, err := v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	reply, size := &commands.FoundDocuments{Cut: v.Cut()}, 0
	for _, id := range m.Ids {
		d, shown := load(v, collection, id), &commands.Document{Id: id}
		if d.exists() {
			shown = showDocument(v, d)
		}
		if size += len(shown.Data); size > commands.MaxReplyBytes || !v.Spend(len(d.Data)) {
			break
		}
		reply.Documents = append(reply.Documents, shown)
	}
	if len(reply.Documents) < len(m.Ids) || v.Encoding.Size(reply) > commands.MaxReplyBytes {
		return nil, commands.BudgetExceeded.Errorf("the documents are larger than %d MiB together; ask for fewer", commands.MaxReplyBytes>>20)
	}
	return reply, nil
}

func listDocuments(v *kernel.View, m *commands.ListDocumentsRequest) (*commands.DocumentList, error) {
	collection, err := v.Open(kernel.CollectionKind, m.Collection, kernel.MayRead)
	if err != nil {
		return nil, err
	}
	span := kernel.NamesSpan(collection.Key(documentTable), m.Paging)
	if span.Backward = m.Direction == "backward"; m.After != "" {
		span.Skip(kernel.Key(m.After))
	}
	return kernel.ListSpan(v, span, directed(span.Prefix, span), m.Paging.Limit, m.Paging.Cursor, func(id string, value []byte) *commands.Document {
		d := &document{collection: collection, id: id}
		if v.Decode(value, &d.Document); !d.exists() {
			return nil
		}
		return showDocument(v, d)
	}, documentList(v))
}

// directed keeps the cursors of one direction from the other.
func directed(subject kernel.Key, span kernel.Span) kernel.Key {
	if span.Backward {
		return append(kernel.Key{'-'}, subject...)
	}
	return subject
}

func documentList(v *kernel.View) func([]*commands.Document, *commands.More) *commands.DocumentList {
	return func(items []*commands.Document, more *commands.More) *commands.DocumentList {
		return &commands.DocumentList{Cut: v.Cut(), Documents: items, More: more}
	}
}
