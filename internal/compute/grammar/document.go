package grammar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

const maxDepth = 128

// An object keeps the order of its keys, since properties are written in the schema's order.
type object struct {
	keys   []string
	values map[string]any
}

func (o *object) has(key string) bool {
	_, ok := o.values[key]
	return ok
}

// parse returns nil, a bool, a json.Number, a string, a []any or an *object.
func parse(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, errors.New("the schema is not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return parseValue(decoder, 0)
}

func parseValue(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	opener, nested := token.(json.Delim)
	if !nested {
		return token, err
	}
	if depth == maxDepth {
		return nil, fmt.Errorf("the schema is nested more than %d deep", maxDepth)
	}
	list := []any{}
	for decoder.More() {
		value, err := parseValue(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	if _, err := decoder.Token(); err != nil || opener == '[' {
		return list, err
	}
	o := &object{values: map[string]any{}}
	for i := 0; i+1 < len(list); i += 2 {
		key, _ := list[i].(string)
		if !o.has(key) {
			o.keys = append(o.keys, key)
		}
		o.values[key] = list[i+1]
	}
	return o, nil
}

// spell writes a parsed value as a model would: compactly, and with few escapes.
func spell(value any) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(plain(value)) // What was parsed can be encoded.
	return strings.TrimSuffix(out.String(), "\n")
}

// plain replaces objects with maps.
func plain(value any) any {
	switch value := value.(type) {
	case *object:
		values := make(map[string]any, len(value.keys))
		for key, inner := range value.values {
			values[key] = plain(inner)
		}
		return values
	case []any:
		values := make([]any, len(value))
		for i, inner := range value {
			values[i] = plain(inner)
		}
		return values
	}
	return value
}

// resolve follows a reference such as #/$defs/Pet, or returns nil.
func resolve(root any, reference string) any {
	pointer, err := url.PathUnescape(reference)
	parts := strings.Split(pointer, "/")
	if err != nil || parts[0] != "#" {
		return nil
	}
	for _, part := range parts[1:] {
		switch at := root.(type) {
		case *object:
			root = at.values[strings.ReplaceAll(strings.ReplaceAll(part, "~1", "/"), "~0", "~")]
		case []any:
			i, err := strconv.Atoi(part)
			if err != nil || i < 0 || i >= len(at) {
				return nil
			}
			root = at[i]
		default:
			return nil
		}
	}
	return root
}
