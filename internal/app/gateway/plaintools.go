package gateway

import (
	"encoding/json"
	"slices"
	"strings"
)

// plainTools is for a template that fails on valid schemas, as gpt-oss's does on an enum whose default is a number,
// and Hermes's on a parameter that may be null or has no description. Each parameter keeps one type, and its schema goes into its description.
func plainTools(tools []json.RawMessage) (plain []json.RawMessage) {
	for _, written := range tools {
		var t tool
		var keywords, properties map[string]json.RawMessage
		// What is absent or of another type stays nil.
		_ = json.Unmarshal(written, &t)
		_ = json.Unmarshal(t.Function.Parameters, &keywords)
		_ = json.Unmarshal(keywords["properties"], &properties)
		parameters, shown := object{"type": "object"}, object{}
		for keyword, value := range keywords {
			parameters[keyword] = value
		}
		for name, schema := range properties {
			shown[name] = plainParameter(schema)
		}
		parameters["properties"] = shown
		t.Function.Parameters, t.Function.Strict = marshal(parameters), false
		plain = append(plain, marshal(t))
	}
	return plain
}

func plainParameter(schema json.RawMessage) object {
	var given struct {
		Type        oneOrMany[string]
		Description string
	}
	var others map[string]json.RawMessage
	_ = json.Unmarshal(schema, &given) // A schema may be just true.
	_ = json.Unmarshal(schema, &others)
	plain := object{}
	if at := slices.IndexFunc(given.Type, isPlainType); at >= 0 {
		if plain["type"] = given.Type[at]; len(given.Type) == 1 {
			delete(others, "type")
		}
	}
	if delete(others, "description"); len(others) > 0 {
		given.Description += " Its schema is " + string(marshal(others))
	}
	plain["description"] = strings.TrimSpace(given.Description)
	return plain
}

func isPlainType(name string) bool {
	return slices.Contains([]string{"string", "number", "integer", "boolean", "array", "object"}, name)
}
