// Protogen turns the project's .proto files into Go. It stands in for protoc, so that generating
// needs only Go: it compiles the files and runs the plugins, which are tools of go.mod. Run it from
// the project's root, or with go generate ./commands.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

const module = "module=github.com/keyload/keyload"

var roots = []string{"commands/proto", "fsm/internal/statepb/proto"}

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	request, err := compile()
	if err != nil {
		return err
	}
	// This one comes first, since ours is built with what it makes of options.proto.
	if err := run("protoc-gen-go", module, request); err != nil {
		return err
	}
	request.FileToGenerate = slices.DeleteFunc(request.FileToGenerate, func(name string) bool { return name == "keyload/v1/options.proto" })
	if err := run("protoc-gen-go-vtproto", module+",features=marshal+size+unmarshal_unsafe", request); err != nil {
		return err
	}
	return run("protoc-gen-keyload", module, request)
}

func compile() (*pluginpb.CodeGeneratorRequest, error) {
	request := new(pluginpb.CodeGeneratorRequest)
	for _, root := range roots {
		paths, err := filepath.Glob(root + "/keyload/*/*.proto")
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			request.FileToGenerate = append(request.FileToGenerate, strings.TrimPrefix(path, root+"/"))
		}
	}
	compiler := protocompile.Compiler{
		Resolver:       protocompile.WithStandardImports(&protocompile.SourceResolver{ImportPaths: roots}),
		SourceInfoMode: protocompile.SourceInfoStandard,
	}
	files, err := compiler.Compile(context.Background(), request.FileToGenerate...)
	if err != nil {
		return nil, err
	}
	// A plugin wants each file once, after those that it imports.
	added := map[string]bool{}
	var add func(protoreflect.FileDescriptor)
	add = func(file protoreflect.FileDescriptor) {
		if added[file.Path()] {
			return
		}
		added[file.Path()] = true
		for i := range file.Imports().Len() {
			add(file.Imports().Get(i).FileDescriptor)
		}
		request.ProtoFile = append(request.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	for _, file := range files {
		add(file)
	}
	return request, nil
}

func run(plugin, parameter string, request *pluginpb.CodeGeneratorRequest) error {
	request.Parameter = &parameter
	input, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	cmd := exec.Command("go", "tool", plugin)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w", plugin, err)
	}
	var response pluginpb.CodeGeneratorResponse
	if err := proto.Unmarshal(output, &response); err != nil {
		return fmt.Errorf("%s: %w", plugin, err)
	}
	if response.Error != nil {
		return errors.New(response.GetError())
	}
	for _, file := range response.File {
		if err := os.WriteFile(file.GetName(), []byte(file.GetContent()), 0o644); err != nil {
			return err
		}
	}
	return nil
}
