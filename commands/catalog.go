// Package commands is keyload's vocabulary: the requests and replies with their JSON form, the errors
// that a request can end in, the limits, and the catalog of operations.
package commands

//go:generate go run -C .. ./internal/protogen

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/keyload/keyload/internal/optionspb"
)

// Message is any request or reply.
type Message interface {
	proto.Message
	SizeVT() int
	MarshalVT() ([]byte, error)
	MarshalToSizedBufferVT(buffer []byte) (int, error)
	// UnmarshalVTUnsafe leaves strings and bytes pointing into data. Appending to such bytes
	// overwrites the fields after them.
	UnmarshalVTUnsafe(data []byte) error
}

// Request is the request of an operation.
type Request interface {
	Message
	GetMeta() *Meta
	check() *flaw
}

// Kind says how an operation is served.
type Kind string

// The kinds of operation.
const (
	KindRead    Kind = "read"    // answered from one view of the state
	KindWrite   Kind = "write"   // goes through the log, and has a receipt
	KindStream  Kind = "stream"  // answered by many messages, the last of which is an End
	KindCluster Kind = "cluster" // concerns the nodes rather than the data
)

// Operation is one entry of the catalog. OperationOptions, in options.proto, explains its fields.
type Operation struct {
	Name        string
	Number      uint32
	Kind        Kind
	Destructive bool
	Admin       bool
	Dispatch    bool
	Since       uint32
	// Method is the rpc, and Path its address on gRPC.
	Method protoreflect.MethodDescriptor
	Path   string

	NewRequest func() Request
	NewReply   func() Message
}

// Op is an operation with the types of its request and its reply.
type Op[Q Request, R Message] struct{ *Operation }

var (
	operations []*Operation
	byNumber   = map[uint32]*Operation{}
	byName     = map[string]*Operation{}
)

// Operations lists the catalog in the order of its declaration.
func Operations() []*Operation { return slices.Clone(operations) }

// ByName finds an operation such as "streams/read", or returns nil.
func ByName(name string) *Operation { return byName[name] }

// ByNumber finds an operation by its number in the log, or returns nil.
func ByNumber(number uint32) *Operation { return byNumber[number] }

func declare[Q, R any, PQ interface {
	*Q
	Request
}, PR interface {
	*R
	Message
}](rpc protoreflect.Name) Op[PQ, PR] {
	// Variables are initialized before the init functions that would load the descriptors.
	file_keyload_v1_service_proto_init()
	method := File_keyload_v1_service_proto.Services().Get(0).Methods().ByName(rpc)
	options := proto.GetExtension(method.Options(), optionspb.E_Operation).(*optionspb.OperationOptions)
	op := &Operation{
		Name: options.Name, Number: options.Number, Kind: Kind(options.Kind),
		Destructive: options.Destructive, Admin: options.Admin, Dispatch: options.Dispatch, Since: max(options.Since, 1),
		Method: method, Path: fmt.Sprintf("/%s/%s", method.Parent().FullName(), rpc),
		NewRequest: func() Request { return PQ(new(Q)) },
		NewReply:   func() Message { return PR(new(R)) },
	}
	operations, byNumber[op.Number], byName[op.Name] = append(operations, op), op, op
	return Op[PQ, PR]{op}
}

// ReadOnly reports whether the operation leaves both the data and the cluster as they are.
func (op *Operation) ReadOnly() bool {
	return op.Kind == KindRead || op.Kind == KindStream || op.Name == "cluster/status" || op.Name == "cluster/verify"
}
