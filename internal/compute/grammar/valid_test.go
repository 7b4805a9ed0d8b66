package grammar

import (
	"encoding/json"
	"math"
	"net/mail"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

func decode(text string) (value any) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		panic(text + ": " + err.Error())
	}
	return value
}

// valid is the plain twin: it checks a finished value, with the standard library's parsers.
func valid(root, schema, value any) bool {
	s, ok := schema.(map[string]any)
	if !ok {
		return schema != false
	}
	for keyword, argument := range s {
		if !satisfies(root, s, keyword, argument, value) && (s["nullable"] != true || value != nil) {
			return false
		}
	}
	return true
}

func satisfies(root any, s map[string]any, keyword string, argument, value any) bool {
	list, _ := argument.([]any)
	matches := 0
	switch keyword {
	case "$ref":
		target := root
		for _, part := range strings.Split(argument.(string), "/")[1:] {
			target = target.(map[string]any)[part]
		}
		return valid(root, target, value)
	case "anyOf", "oneOf", "allOf":
		for _, choice := range list {
			if valid(root, choice, value) {
				matches++
			}
		}
		return matches == 1 || keyword == "anyOf" && matches > 1
	case "const":
		return reflect.DeepEqual(argument, value)
	case "enum":
		return slices.ContainsFunc(list, func(v any) bool { return reflect.DeepEqual(v, value) })
	case "type":
		return slices.ContainsFunc(append(list, argument), func(name any) bool { return hasType(name, value) })
	}
	limit, _ := argument.(float64)
	switch v := value.(type) {
	case float64:
		return !map[string]bool{"minimum": v < limit, "maximum": v > limit, "exclusiveMinimum": v <= limit, "exclusiveMaximum": v >= limit}[keyword]
	case string:
		length := float64(utf8.RuneCountInString(v))
		return !(keyword == "minLength" && length < limit || keyword == "maxLength" && length > limit ||
			keyword == "pattern" && !regexp.MustCompile(argument.(string)).MatchString(v) || keyword == "format" && !hasFormat(argument, v))
	case []any:
		prefix, _ := s["prefixItems"].([]any)
		for i, item := range v {
			if keyword == "prefixItems" && i < len(prefix) && !valid(root, prefix[i], item) || keyword == "items" && i >= len(prefix) && !valid(root, argument, item) {
				return false
			}
		}
		return !(keyword == "minItems" && float64(len(v)) < limit || keyword == "maxItems" && float64(len(v)) > limit)
	case map[string]any:
		declared, _ := s["properties"].(map[string]any)
		for name, member := range v {
			if keyword == "properties" && !valid(root, declared[name], member) || keyword == "propertyNames" && !valid(root, argument, name) ||
				keyword == "additionalProperties" && declared[name] == nil && !valid(root, argument, member) {
				return false
			}
		}
		return keyword != "required" || !slices.ContainsFunc(list, func(name any) bool { _, has := v[name.(string)]; return !has })
	}
	return true
}

func hasType(name, value any) bool {
	switch v := value.(type) {
	case float64:
		return name == "number" || name == "integer" && v == math.Floor(v)
	case string:
		return name == "string"
	case bool:
		return name == "boolean"
	case []any:
		return name == "array"
	case map[string]any:
		return name == "object"
	}
	return name == "null"
}

func hasFormat(format any, value string) bool {
	var err error
	switch format {
	case "date":
		_, err = time.Parse(time.DateOnly, value)
	case "date-time":
		_, err = time.Parse(time.RFC3339, value)
	case "email":
		_, err = mail.ParseAddress(value)
	case "ipv4", "ipv6":
		_, err = netip.ParseAddr(value)
	case "uri":
		_, err = url.ParseRequestURI(value)
	}
	return err == nil
}
