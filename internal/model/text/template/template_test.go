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
	out, err := parsed.Render(nil, time.Date(2025, 3, 7, 14, 5, 9, 0, time.UTC), isMarker)
	return out.String(), err
}

func isMarker(word string) bool { return word == "<m>" }

func TestOriginsSurviveEveryOperation(t *testing.T) {
	variables := map[string]any{"x": " a<m>b ", "d": NewDict("<m>", "<m>")}
	for source, want := range map[string]string{ // The template's own text is in « and ».
		"<m>{{ x }}{{ '<' ~ 7 }}":                                                                       "«<m>» a<m>b «<7»",
		"{{ ('<m>' + x) | trim | upper }}":                                                              "«<M>» A<M>B",
		"{{ ('é' ~ x ~ 'z')[::-2] }}{{ ('é' ~ x)[0] }}{{ x[2] }}":                                       "«z»bma«éé»<",
		"{{ (x ~ '!') | replace('a', '<') | capitalize }}":                                              " «<»<m>b «!»",
		"{{ '-'.join(x.split('m')) }}{{ (x[1] ~ '.') * 2 }}":                                            " a<«-»>b a«.»a«.»",
		"{% for k, v in d.items() %}{{ k }}:{{ v }}{% endfor %}{{ d['<m>'] }}":                          "<m>«:»<m><m>",
		"{% macro f(s) %}[{{ s }}]{% endmacro %}{{ f(x.strip()) }}":                                     "«[»a<m>b«]»",
		"{% set s %}{{ x[1] }}\n<{% endset %}{{ s | indent(1) }}":                                       "a«\n <»",
		"{{ [x, '<m>'] | tojson }}{{ d }}":                                                              `[" a<m>b ", "<m>"]{'<m>': '<m>'}`,
		"{{ '<{}>'.format(x[2:5]) }}{{ '<%s' % x[1] }}{% filter trim | title %} {{ x }}{% endfilter %}": "«<»<m>«><»aA<M>b",

		"{{ '<m>' in x }}{{ '<m>b' in x }}{{ x[2:].startswith('<m>') }}{{ x[:5].endswith('<m>') }}": "FalseTrueFalseFalse",
		"{{ (x ~ '<m>c').split('<m>')[0] }}{{ x.find('<m>') }}{{ x.count('<m>') }}":                 " a<m>b «-10»",
		"{{ (x ~ '<m>').replace('<m>', '.') }}":                                                     " a<m>b «.»",
	} {
		parsed, err := Parse(source)
		if err != nil {
			t.Fatal(err)
		}
		out, err := parsed.Render(variables, time.Time{}, isMarker)
		got := ""
		for run := range out.Runs() {
			if run.IsOwn() {
				got += "«" + run.String() + "»"
			} else {
				got += run.String()
			}
		}
		if got != want {
			t.Errorf("%s\n got %q, %v\nwant %q", source, got, err, want)
		}
	}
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
		printed, err := echo.Render(map[string]any{"x": value}, time.Time{}, isMarker)
		if err == nil && (json.Unmarshal([]byte(printed.String()), &got) != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("%s came back as %s", source, printed)
		}
	})
}
