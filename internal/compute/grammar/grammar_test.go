package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	textpkg "github.com/gimbal/gimbal/internal/model/text"
)

// pieces has a token for each byte, then a stop, a special token, and longer ones.
type pieces []string

const stop, special = 256, 257

func (p pieces) Piece(id int32) string   { return p[id] }
func (p pieces) IsSpecial(id int32) bool { return id == stop || id == special }

var words = func() *Vocabulary {
	var p pieces
	for b := range 256 {
		p = append(p, string([]byte{byte(b)}))
	}
	p = append(p, "<end>", "[CALL]", "", `{"`, `":`, `",`, `"}`, `"]`, `", "`, `": "`, `},{`, "}}", "]}", "12", "00", ".5", "abc", "ab", "ab", "é", "\xf0\x9f", "\x98\xb8", `\n`, `\u00`, "null", " the", "<c", "name")
	return NewVocabulary(p, len(p))
}()

func start(t testing.TB, spec *Spec) *Matcher {
	t.Helper()
	m, err := NewMatcher(spec, words, []int32{stop}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func accepts(m *Matcher, text string) bool { return mayEnd(m.read(m.threads, text)) }

// Each schema is followed by texts that it allows, "|", and texts that it does not.
var cases = [][]string{
	{`{}`, `null`, ` [1, {"a":[]},"x"]`, `-0.5e+10`, `"\u00e9\n😸"`, "|", ``, `01`, `1.`, `-`, `[1,]`, `{"a"}`, `{1:2}`, `  1`, `1 `, "\"\n\"", `"\x"`, `"\ud83d"`, "\"\xc0\x80\"", "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\""},
	{`{"type":"object"}`, `{}`, `{"a": 1, "b": null}`, "|", `[]`, `{"a":1,}`},
	{`{"type":"object","properties":{}}`, `{}`, "|", `{"a":1}`},
	{`{"properties":{"name":{"type":"string"},"n":{"type":"integer"},"no":false,"nam":{"type":"null"},"z":{"type":"boolean"}},"required":["n"]}`,
		`{"n":1}`, `{"name": "x", "n": 1, "z": true}`, `{"n":1,"nam":null}`, "|", `{}`, `{"name":"x"}`, `{"z":true}`, `{"n":1.5}`, `{"n":1,"n":1}`, `{"n":1,"no":1}`, `{"n":1,"other":1}`},
	{`{"type":"object","required":["a"],"additionalProperties":{"type":"null"}}`, `{"a":null}`, "|", `{}`, `{"a":1}`},
	{`{"type":"object","propertyNames":{"maxLength":1},"additionalProperties":{"type":"boolean"}}`, `{"a":true,"":false}`, "|", `{"ab":true}`, `{1:true}`},
	{`{"enum":[1,12,"a","ab","<\u00e9>",null,{"b":[1]}]}`, `1`, `12`, `"ab"`, `"<é>"`, `{"b":[1]}`, "|", `2`, `"b"`, `123`},
	{`{"type":"string","enum":["a",1,"long"],"maxLength":2}`, `"a"`, "|", `1`, `"long"`},
	{`{"type":["string","null"],"minLength":2,"maxLength":3}`, `null`, `"😸😸😸"`, `"a\n"`, "|", `"a"`, `"abcd"`},
	{`{"type":"integer","nullable":true,"minimum":-9007199254740991,"maximum":9007199254740991}`, `null`, `-9007199254740991`, "|", `9007199254740992`, `1e3`},
	{`{"type":"number","exclusiveMinimum":0,"maximum":0.25}`, `0.25`, `0.0001`, "|", `0`, `0.0`, `0.250001`, `-0.1`},
	{`{"type":"array","prefixItems":[{"const":1},{"type":"string"}],"items":{"type":"null"},"minItems":2,"maxItems":3}`, `[1,"a"]`, `[1, "a", null]`, "|", `[1]`, `[]`, `[1,"a",2]`, `[1,"a",null,null]`},
	{`{"type":"array","items":false}`, `[]`, "|", `[1]`},
	{`{"$ref":"#/$defs/T","$defs":{"T":{"type":"object","properties":{"next":{"anyOf":[{"$ref":"#/$defs/T"},{"type":"null"}],"default":null}},"required":["next"]}}}`, `{"next":{"next":null}}`, "|", `{"next":{}}`},
	{`{"oneOf":[{"type":"object","properties":{"k":{"const":"a"},"x":{"type":"null"}},"required":["k"]},{"type":"object","properties":{"k":{"const":"b"}},"required":["k"]},{"allOf":[{"type":"boolean"}]}]}`, `{"k":"a","x":null}`, `{"k":"b"}`, `true`, "|", `{"k":"b","x":null}`},
	{`{"type":"string","pattern":"^[A-Z]{2}-(\\d+|é\"|x{9})$","maxLength":6}`, `"AB-123"`, `"AB-é\""`, "|", `"AB-"`, `"AB-1234"`, `"ab-1"`},
	{`{"type":"string","pattern":"^\\d{3,10}-[A-Z]$","minLength":8}`, `"123456-A"`, "|", `"123-A"`},
	{`{"type":"string","pattern":"^ab"}`, `"ab"`, `"abc\n"`, "|", `"cab"`},
	{`{"type":"array","prefixItems":[{"type":"string","format":"date-time"},{"type":"string","format":"email"},{"type":"string","format":"ipv4"},{"type":"string","format":"uri"},{"type":"string","format":"ipv6"}],"items":false,"minItems":3}`,
		`["2024-02-29T23:00:00Z","a.b@example.org","192.0.2.255"]`, "|", `["2023-02-29T23:00:00Z","a@example.org","192.0.2.1"]`, `["2024-01-01T23:00:00Z","a@example.org","192.0.2.256"]`},
}

func TestSchemas(t *testing.T) {
	for _, c := range cases {
		m, want := start(t, JSON([]byte(c[0]))), true
		for _, text := range c[1:] {
			if text == "|" {
				want = false
			} else if accepts(m, text) != want {
				t.Errorf("%s: is %q allowed? want %v", c[0], text, want)
			}
		}
	}
}

// wander draws allowed tokens until one is the stop, and checks each mask against Allows.
func wander(t testing.TB, m *Matcher, random *rand.Rand, limit int) (text string, ids []int32, err error) {
	for range limit {
		logits := make([]float32, len(words.pieces))
		if err := m.Mask(logits); err != nil {
			return "", nil, err
		}
		best, lead := int32(-1), 0.0
		for id, piece := range words.pieces {
			if allowed := logits[id] == 0; allowed != m.Allows(int32(id)) && m.work.err() == nil {
				t.Fatalf("after %q, the mask and Allows differ on %q", text, piece)
			} else if allowed {
				score := random.ExpFloat64()
				if id > 255 || strings.ContainsAny(piece, `"]},@.\`) {
					score *= 2
				}
				if score > lead {
					best, lead = int32(id), score
				}
			}
		}
		if best < 0 {
			return text, ids, errors.New("no token can follow")
		}
		if best == stop {
			return text, ids, nil
		}
		if err := m.Advance(best); err != nil {
			return text, ids, err
		}
		text, ids = text+words.pieces[best], append(ids, best)
	}
	return "", nil, nil
}

func TestEveryPathEndsInAValidValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range cases {
		spec, schema, ended := JSON([]byte(c[0])), decode(c[0]), 0
		for range 40 {
			text, ids, err := wander(t, start(t, spec), random, 300)
			if err != nil {
				t.Fatalf("%s: after %q: %v", c[0], text, err)
			}
			if text == "" {
				continue
			}
			if ended++; !utf8.ValidString(text) || !valid(schema, schema, decode(text)) {
				t.Fatalf("%s allowed %q", c[0], text)
			}
			if resumed, err := NewMatcher(spec, words, []int32{stop}, ids); err != nil || !resumed.Allows(stop) {
				t.Fatalf("%s: resuming after %q: %v", c[0], text, err)
			}
		}
		if ended < 20 {
			t.Errorf("%s: only %d answers ended", c[0], ended)
		}
	}
}

func TestBoundsAllowExactlyTheNumbersWithin(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 60 {
		low := random.IntN(3000) - 1500
		high := low + 10 + random.IntN(1<<random.IntN(11))
		for name, step := range map[string]int{"integer": 10, "number": 1} {
			schema := fmt.Sprintf(`{"type":%q,"minimum":%v,"exclusiveMaximum":%v}`, name, float64(low)/10, float64(high)/10)
			m := start(t, JSON([]byte(schema)))
			for tenths := low/10*10 - 50; tenths < high+50; tenths += step {
				if got := accepts(m, fmt.Sprint(float64(tenths)/10)); got != (tenths >= low && tenths < high) {
					t.Fatalf("%s: is %v allowed? got %v", schema, float64(tenths)/10, got)
				}
			}
			if text, _, err := wander(t, m, random, 30); err != nil || !valid(nil, decode(schema), decode(text)) {
				t.Fatalf("%s gave %q and %v", schema, text, err)
			}
		}
	}
}

func TestWhatCannotBeEnforcedIsRefusedByName(t *testing.T) {
	many := func(part string, n int) string { return strings.TrimSuffix(strings.Repeat(part+",", n), ",") }
	for _, c := range [][2]string{
		{`{"properties":{"a":{"uniqueItems":true}}}`, `"uniqueItems" at #/properties/a`},
		{`{"multipleOf":2}`, "multipleOf"},
		{`{"format":"color"}`, "color"},
		{`{"pattern":"(?=a)"}`, "pattern"},
		{`{"pattern":"(?i)[B-𞥂]"}`, "both cases"},
		{`{"pattern":"\\bx"}`, "assertion"},
		{`{"pattern":"` + strings.Repeat("a{1000}", 100) + `"}`, "repeat too much"},
		{`{"oneOf":[{"type":"integer"},{"type":"number"}]}`, "oneOf"},
		{`{"oneOf":[{"const":"a"},{"type":"string"}]}`, "oneOf"},
		{`{"oneOf":[{"properties":{}},{"type":"null"}]}`, "oneOf"},
		{`{"allOf":[{},{}]}`, "allOf"},
		{`{"anyOf":[{}],"maxLength":1}`, `"maxLength" at # cannot be enforced beside anyOf`},
		{`{"anyOf":[{"type":"number"}],"type":"integer"}`, `"type"`},
		{`{"$ref":"https://example.org/schema"}`, "$ref"},
		{`{"type":"str"}`, `"str"`},
		{`{"minItems":-1}`, "minItems"},
		{`{"required":true}`, "required"},
		{`{"$ref":"#"}`, "no JSON value"},
		{`{"type":"object","properties":{"a":{"$ref":"#"}},"required":["a"]}`, "no JSON value"},
		{`{"type":"integer","minimum":0.2,"maximum":0.8}`, "no JSON value"},
		{`{"enum":[]}`, "no JSON value"},
		{`[]`, "must be an object"},
		{`{`, "not valid JSON"},
		{strings.Repeat(`{"items":`, 200) + "{}" + strings.Repeat("}", 200), "nested"},
		{`{"anyOf":[` + many("{}", 5000) + `]}`, "parts"},
		{`{"title":"` + strings.Repeat("a", MaxBytes) + `"}`, "limit"},
	} {
		if err := JSON([]byte(c[0])).Check(); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.80s gave %v, want %s", c[0], err, c[1])
		}
	}
}

func TestAmbiguityCostsBoundedWork(t *testing.T) {
	choices := strings.Repeat(`{"type":"array","items":{"$ref":"#"}},`, 2000)
	prompt := make([]int32, 1000)
	for i := range prompt {
		prompt[i] = '['
	}
	if _, err := NewMatcher(JSON([]byte(`{"anyOf":[`+choices+`{"type":"null"}]}`)), words, nil, prompt); !errors.Is(err, ErrTooMuchWork) {
		t.Errorf("got %v", err)
	}
}

func TestFreeTextAndSpecialTokens(t *testing.T) {
	value := Step{Schema: []byte(`{"type":"string"}`), Next: []int{End}}
	until := start(t, &Spec{First: []int{0}, Steps: []Step{{Until: []string{"[CALL]"}, Next: []int{1}}, value}})
	unless := start(t, &Spec{First: []int{0}, Steps: []Step{{Unless: []string{"no", "never"}}}})
	for text, want := range map[string]bool{"": true, "a [CAL": true, `[C[CALL]"a"`: true, "[[CALL]": false, "[CALL]a": false} {
		if accepts(until, text) != want {
			t.Errorf("until: is %q allowed? want %v", text, want)
		}
	}
	for text, want := range map[string]bool{"": true, "neve": true, "a no": true, "not": false, "never": false} {
		if accepts(unless, text) != want {
			t.Errorf("unless: is %q allowed? want %v", text, want)
		}
	}
	if err := errors.Join(until.Advance(special), until.Advance('"')); err != nil || until.Allows(special) || until.Allows(stop) || !until.Allows('[') {
		t.Errorf("a special token may spell a mark, and must stay out of a string: %v", err)
	}
}

func FuzzSpec(f *testing.F) {
	for _, c := range cases {
		f.Add(`{"first":[0],"steps":[{"schema":`+c[0]+`,"next":[-1]}]}`, uint64(1))
	}
	f.Add(`{"first":[0,1],"steps":[{"unless":["a"]},{"until":["<c"],"deadline":9,"next":[2]},{"text":["x"],"next":[1,-1]}]}`, uint64(1))
	f.Add(`{"first":[0],"markers":[257],"steps":[{"until":["[CALL]"],"closed":true,"next":[1]},{"schema":`+taggedSchema+`,"tags":{"open":"<","opened":">","close":"\n</>","end":"."},"next":[-1]}]}`, uint64(1))
	f.Fuzz(func(t *testing.T, written string, seed uint64) {
		var spec Spec
		if json.Unmarshal([]byte(written), &spec) != nil || spec.Check() != nil {
			return
		}
		m, err := NewMatcher(&spec, words, []int32{stop}, nil)
		if err != nil {
			return
		}
		text, _, err := wander(t, m, rand.New(rand.NewPCG(seed, 0)), 30)
		if step := spec.Steps; err == nil && text != "" && len(step) == 1 && step[0].Tags == nil && step[0].Schema != nil && len(step[0].Next) == 1 && !json.Valid([]byte(text)) {
			t.Errorf("%q is not JSON", text)
		}
	})
}

// BenchmarkMask needs GIMBAL_TEST_MODEL to name a model's folder.
func BenchmarkMask(b *testing.B) {
	assets, err := textpkg.ReadAssets(os.Getenv("GIMBAL_TEST_MODEL"))
	if err != nil {
		b.Skip(err)
	}
	codec, err := textpkg.New(assets)
	if err != nil {
		b.Fatal(err)
	}
	vocabulary, logits := NewVocabulary(codec, codec.Size()), make([]float32, codec.Size())
	for _, c := range [][3]string{{"key", `{"properties":{"name":{}}}`, `{"`}, {"string", `{"type":"string"}`, `"a`}, {"pattern", `{"pattern":"^[\\w ]+$"}`, `"a`}} {
		b.Run(c[0], func(b *testing.B) {
			m, err := NewMatcher(JSON([]byte(c[1])), vocabulary, assets.Stops, nil)
			if err != nil {
				b.Fatal(err)
			}
			m.threads = m.read(m.threads, c[2])
			for b.Loop() {
				if m.work.spent = 0; m.Mask(logits) != nil || !math.IsInf(float64(logits[assets.Stops[0]]), -1) {
					b.Fatal("the mask is wrong")
				}
			}
		})
	}
}
