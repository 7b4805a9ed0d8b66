package template

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
)

type golden struct {
	Source, Output string
	Fails          bool
}

func goldens(t testing.TB) (cases []golden) {
	data, err := os.ReadFile("testdata/golden.json")
	if err == nil {
		err = json.Unmarshal(data, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatal("no golden cases:", err)
	}
	return cases
}

func render(source string) (string, error) {
	parsed, err := Parse(source)
	if err != nil {
		return "", err
	}
	return parsed.Render(nil, time.Date(2025, 3, 7, 14, 5, 9, 0, time.UTC))
}

func TestMatchesTransformers(t *testing.T) {
	for _, want := range goldens(t) {
		if got, err := render(want.Source); got != want.Output || (err != nil) != want.Fails {
			t.Errorf("%q\n got %q, %v\nwant %q, fails: %v", want.Source, got, err, want.Output, want.Fails)
		}
	}
}

func TestRefusals(t *testing.T) {
	const repeat = "{% set n = namespace(v='ab', l=[]) %}{% for i in range(1000) %}"
	for source, want := range map[string]string{
		"{% include 'other.jinja' %}":                     `"include"`,
		"{% import 'other.jinja' as o %}":                 `"import"`,
		"{{ 1 | wordwrap }}":                              `"wordwrap"`,
		"{{ 1 is prime }}":                                `"prime"`,
		"{{ 'a'.zfill(3) }}":                              "zfill",
		"\n\n{{ 'open }}":                                 "line 3",
		`{{ raise_exception('\x1b[2J') }}`:                `\x1b[2J`,
		"{{ range(999999999999) }}":                       "too much",
		"{{ 'ab' * 9223372036854775807 }}":                "too much",
		"{{ [[1]] | tojson(indent=9999999999) }}":         "too much",
		"{{ 'a' * 9000000 }}":                             "writes more",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "nests",
		"{{" + strings.Repeat("(", 100_000) + "}}":        "nests",
		strings.Repeat("a", maxSourceBytes+1):             "limit",

		repeat + "{% set n.v = n.v + n.v %}{% endfor %}":                  "too much",
		repeat + "{% set n.l = [n.l] %}{% endfor %}{{ n.l }}":             "nests",
		repeat + "{% for j in 'a' * 100000 %}{% endfor %}{% endfor %}":    "too much",
		repeat + "{% set n.l = [n.l, n.l] %}{{ n.l == n.l }}{% endfor %}": "too much",
		repeat + "{% set n.v = n.v.replace('', n.v) %}{% endfor %}":       "too much",
	} {
		if _, err := render(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q: got %v, want %q", source, err, want)
		}
	}
}

func FuzzRender(f *testing.F) {
	for _, seed := range goldens(f) {
		f.Add(seed.Source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		if out, err := render(source); len(out) > maxOutputBytes || err != nil && out != "" {
			t.Errorf("got %d bytes and %v", len(out), err)
		}
	})
}

func FuzzFromJSON(f *testing.F) {
	f.Add(`{"z": [1, 1.0, -0, 1e-7, 18446744073709551616, null, true], "a": {"\u00e9": "\ud83d\ude38"}, "z": 2}`)
	echo, err := Parse("{{ x | tojson }}")
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, source string) {
		value, err := FromJSON([]byte(source))
		var want, got any
		if err != nil || json.Unmarshal([]byte(source), &want) != nil {
			return
		}
		printed, err := echo.Render(map[string]any{"x": value}, time.Time{})
		if err == nil && (json.Unmarshal([]byte(printed), &got) != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("%s came back as %s", source, printed)
		}
	})
}
