package template

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// FromJSON makes a variable from JSON as Python's json.loads does: keys keep
// their order, and integers stay apart from floats.
func FromJSON(data []byte) (_ any, err error) {
	// This checks the syntax and bounds the nesting, which Token leaves undone.
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	defer catch(&err)
	return nextValue(decoder), nil
}

// longInteger is too large to compute with, but prints with all its digits.
type longInteger string

func nextToken(decoder *json.Decoder) json.Token {
	token, err := decoder.Token()
	if err != nil {
		panic(failure{err})
	}
	return token
}

func nextValue(decoder *json.Decoder) any {
	token := nextToken(decoder)
	switch token {
	case json.Delim('['):
		items := []any{}
		for decoder.More() {
			items = append(items, nextValue(decoder))
		}
		nextToken(decoder)
		return items
	case json.Delim('{'):
		d := &Dict{}
		for decoder.More() {
			d.set(imported(nextToken(decoder)), nextValue(decoder))
		}
		nextToken(decoder)
		return d
	}
	digits, isNumber := token.(json.Number)
	if !isNumber {
		return imported(token)
	}
	if n, err := strconv.Atoi(string(digits)); err == nil {
		return n
	}
	if !strings.ContainsAny(string(digits), ".eE") {
		return longInteger(digits)
	}
	f, err := digits.Float64()
	if err != nil {
		panic(failure{fmt.Errorf("the number %.40s is too large", digits)})
	}
	return f
}
