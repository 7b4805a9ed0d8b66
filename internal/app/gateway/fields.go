package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/base/bom"
)

// fields are a request's options. Each is taken once, null is the same as absent, and any that is left over is refused.
// The first error is kept, so that readers need not check.
type fields struct {
	left   map[string]json.RawMessage
	values int // that may be decoded
	err    *httpserver.Error
}

// parse reads a body with one endpoint's reader.
func parse(body []byte, read func(*fields) *job) (*job, *httpserver.Error) {
	body = bom.Decode(body)
	if options, _ := countValues(body); options > maxOptions {
		return nil, httpserver.NewError(http.StatusRequestEntityTooLarge, "request_too_large", "", "the body must be a JSON object of at most %d options", maxOptions)
	}
	f := &fields{}
	err := json.Unmarshal(body, &f.left)
	if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
		f.invalid("", "the body must be a JSON object")
	} else if err != nil {
		f.invalid("", "the body is not valid JSON: %v", err)
	}
	maps.DeleteFunc(f.left, func(_ string, value json.RawMessage) bool { return isAbsent(value) })
	for _, name := range slices.Sorted(maps.Keys(f.left)) {
		if _, values := countValues(f.left[name]); name != "prompt" {
			f.spend(fmt.Sprintf("%.60s", name), values)
		}
	}
	if f.err != nil {
		return nil, f.err
	}
	j := read(f)
	return j, f.finish()
}

func isAbsent(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

func (f *fields) fail(code, param, format string, args ...any) {
	if f.err == nil {
		f.err = httpserver.NewError(http.StatusBadRequest, code, param, format, args...)
	}
}

func (f *fields) invalid(param, format string, args ...any) {
	f.fail("invalid_value", param, format, args...)
}

func (f *fields) unsupported(param, why string) {
	f.fail("unsupported_parameter", param, "%s is not supported: %s", param, why)
}

// take decodes an option if it is there.
func (f *fields) take(name string, into any) bool {
	value, ok := f.left[name]
	delete(f.left, name)
	return ok && f.decode(name, value, into)
}

func (f *fields) require(name string, into any) {
	if !f.take(name, into) {
		f.fail("missing_required_parameter", name, "%s is required", name)
	}
}

func (f *fields) decode(param string, value json.RawMessage, into any) bool {
	err := json.Unmarshal(value, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field != "" {
			param += "." + wrong.Field
		}
		f.fail("invalid_type", param, "%s has a JSON %.40s where %s belongs", param, wrong.Value, describe(wrong.Type))
	} else if err != nil {
		f.invalid(param, "%s: %v", param, err)
	}
	return err == nil
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "a whole number"
}

// within takes a number, which must be from low to high.
func within[T int | float64](f *fields, name string, fallback, low, high T) T {
	value := fallback
	if f.take(name, &value) && (value < low || value > high) {
		f.invalid(name, "%s is %v, and must be from %v to %v", name, value, low, high)
		return fallback
	}
	return value
}

// refuse refuses an option, unless it has one of the values that ask for nothing.
func (f *fields) refuse(name, why string, idle ...any) {
	var value any
	if f.take(name, &value) && !slices.ContainsFunc(idle, func(v any) bool { return reflect.DeepEqual(v, value) }) {
		f.unsupported(name, why)
	}
}

func (f *fields) ignore(names ...string) {
	for _, name := range names {
		delete(f.left, name)
	}
}

func (f *fields) finish() *httpserver.Error {
	for _, name := range slices.Sorted(maps.Keys(f.left)) {
		name = fmt.Sprintf("%.60s", name)
		f.fail("unknown_parameter", name, "%q is not an option that this server knows; remove it", name)
	}
	return f.err
}

// oneOrMany is a T, or an array of them.
type oneOrMany[T any] []T

func (list *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]T)(list))
	}
	*list = make([]T, 1)
	return json.Unmarshal(data, &(*list)[0])
}

func compact(parsed json.RawMessage) json.RawMessage {
	var out bytes.Buffer
	_ = json.Compact(&out, parsed) // It is valid.
	return out.Bytes()
}

// marshal leaves angle brackets as they are, since a model may read the result.
func marshal(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Every value here encodes.
	return bytes.TrimSpace(out.Bytes())
}
