package commands

import (
	"errors"
	"reflect"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// JSONProblem turns an error of the json package into a Problem that quotes no value.
func JSONProblem(err error) error {
	if err == nil {
		return nil
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if _, syntax := errors.AsType[*jsontext.SyntacticError](err); syntax || !ok {
		return syntaxFlaw(err).at("the input").problem()
	}
	f := invalid("must be %s", shapeOf(semantic.GoType))
	if errors.Is(err, json.ErrUnknownName) {
		f = invalid("is not a known field; check its spelling")
	}
	return f.at(fieldPath(semantic.JSONPointer)).problem()
}

func fieldPath(pointer jsontext.Pointer) string {
	var path strings.Builder
	for token := range pointer.Tokens() {
		if _, err := strconv.Atoi(token); err == nil {
			path.WriteString("[" + token + "]")
		} else if checkName(token) == nil {
			path.WriteString("." + token)
		} else {
			path.WriteString("." + strconv.Quote(token[:min(len(token), MaxNameBytes)]))
		}
	}
	if path.Len() == 0 {
		return "the input"
	}
	return strings.TrimPrefix(path.String(), ".")
}

func shapeOf(t reflect.Type) string {
	if t == nil {
		return "of another type"
	}
	switch t {
	case reflect.TypeFor[timestamppb.Timestamp]():
		return `an RFC 3339 time, such as "2027-01-02T09:00:00Z"`
	case reflect.TypeFor[durationpb.Duration]():
		return `a duration, such as "1.5s"`
	}
	switch t.Kind() {
	case reflect.Pointer:
		return shapeOf(t.Elem())
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Struct:
		return "an object"
	}
	return "a whole number that is neither negative nor too large"
}
