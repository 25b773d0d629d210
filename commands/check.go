package commands

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Check does all the validation that needs no state. It also puts the request in its normal form:
// payloads are compacted in place, and embedded messages such as Meta are never nil afterwards. But
// one that a later version added to its message is nil if it is empty.
func (op *Operation) Check(request Request) error {
	f := request.check()
	if f == nil {
		f = op.checkMeta(request.GetMeta())
	}
	if f == nil && request.SizeVT() > MaxCommandBytes {
		f = tooLarge("the request is larger than %d bytes; split it into several", MaxCommandBytes)
	}
	return f.problem()
}

// Validate checks one mutation as its commit would, and puts it in its normal form.
func (m *Mutation) Validate() error { return m.check().problem() }

func (op *Operation) checkMeta(meta *Meta) *flaw {
	needsID := op.Name == "commit" || op.Name == "receipts/get" || meta.Intent != ""
	switch {
	case meta.Intent != "" && op.Name != "commit" && op.Kind != KindRead:
		return invalid("applies only to commits and reads; leave it out").at("intent")
	case needsID && meta.CommandId == "":
		return missing().at("command_id")
	case !needsID && op.Kind != KindWrite && meta.CommandId != "":
		return invalid("applies only to writes; leave it out").at("command_id")
	case op.Kind == KindWrite && (meta.Consistency != "" || meta.MinPosition != 0):
		return invalid("consistency and min_position apply only to reads; leave them out")
	}
	return nil
}

// flaw is a problem on its way out of a request, gathering the path of its field.
type flaw struct {
	code       Code
	path, text string
	mutation   *uint32
	since      uint32 // If the field is too new, the version that brought it.
}

func invalid(format string, args ...any) *flaw {
	return &flaw{code: Validation, text: fmt.Sprintf(format, args...)}
}

func tooLarge(format string, args ...any) *flaw {
	return &flaw{code: BudgetExceeded, text: fmt.Sprintf(format, args...)}
}

func missing() *flaw { return invalid("is required") }

func (f *flaw) at(field string) *flaw {
	f.path = strings.TrimSuffix(field+"."+f.path, ".")
	return f
}

func (f *flaw) atIndex(field string, i int) *flaw {
	if field == "mutations" {
		f.mutation = new(uint32(i))
	}
	return f.at(fmt.Sprintf("%s[%d]", field, i))
}

func (f *flaw) problem() error {
	if f == nil {
		return nil
	}
	problem := f.code.Errorf("%s", strings.TrimPrefix(f.path+" "+f.text, " "))
	problem.Mutation = f.mutation
	return problem
}

// INVARIANT(unknown-field-refused): A field that this version does not know is refused, so that
// no precondition is silently ignored.
func unknownField(fields []byte) *flaw {
	number, _, _ := protowire.ConsumeTag(fields)
	return invalid("has the unknown field number %d; use the .proto files of this server's version", number)
}

func checkName(name string) *flaw {
	switch {
	case name == "" || len(name) > MaxNameBytes:
		return invalid("must be 1 to %d bytes long", MaxNameBytes)
	case !utf8.ValidString(name):
		return invalid("is not valid UTF-8")
	case strings.ContainsFunc(name, unicode.IsControl):
		return invalid("must not hold control characters")
	}
	return nil
}

func checkText(text string) *flaw {
	switch {
	case len(text) > MaxTextBytes:
		return tooLarge("is longer than %d bytes; shorten it", MaxTextBytes)
	case !utf8.ValidString(text):
		return invalid("is not valid UTF-8")
	}
	return nil
}

// clampString cuts a text to its limit, between characters.
func clampString(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	return strings.ToValidUTF8(text[:min(len(text), MaxTextBytes)], "")
}

func clampDuration(d *durationpb.Duration) *durationpb.Duration {
	if d.AsDuration() < 0 {
		return new(durationpb.Duration)
	}
	return d
}

func checkOneOf(value string, allowed []string) *flaw {
	if !slices.Contains(allowed, value) {
		return invalid("must be one of: %s", strings.Join(allowed, ", "))
	}
	return nil
}

func checkExactlyOne(what string, given ...bool) *flaw {
	if count(given...) != 1 {
		return invalid("must hold exactly one %s", what)
	}
	return nil
}

func checkLength(length, limit int) *flaw {
	if length > limit {
		return tooLarge("has %d items, and the limit is %d; send fewer", length, limit)
	}
	return nil
}

func checkMax(value, limit uint64) *flaw {
	if value > limit {
		return tooLarge("is above the limit of %d; ask for less", limit)
	}
	return nil
}

func checkDuration(d *durationpb.Duration, limitSeconds int64) *flaw {
	limit := MaxDuration
	if limitSeconds > 0 {
		limit = time.Duration(limitSeconds) * time.Second
	}
	switch {
	case !d.IsValid() || d.AsDuration() < 0:
		return invalid(`must be a duration that is not negative, such as "1.5s"`)
	case d.AsDuration() > limit:
		return tooLarge("is above the limit of %v; ask for less", limit)
	}
	return nil
}

func checkTime(t *timestamppb.Timestamp) *flaw {
	if !t.IsValid() {
		return invalid("must be a time in the years 1 to 9999")
	}
	return nil
}
