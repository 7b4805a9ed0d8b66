package grammar

import (
	"math/rand/v2"
	"testing"
)

const taggedSchema = `{"type":"object","required":["n"],"$defs":{"B":{"type":["boolean","null"]}},"properties":{
	"s":{"type":"string","minLength":2,"maxLength":9},"e":{"enum":["","a\"b"]},"n":{"type":"integer","maximum":20},
	"b":{"$ref":"#/$defs/B"},"l":{"type":"array","maxItems":1,"items":{"const":"x"}},"p":{"type":"string","pattern":"^é+$"}}}`

func TestAnObjectInTags(t *testing.T) {
	spec := &Spec{First: []int{0}, Steps: []Step{{Schema: []byte(taggedSchema), Tags: &Tags{"<", ">", "\n</>", "."}, Next: []int{End}}}}
	for text, want := range map[string]bool{
		"<n>1\n</>.": true,
		"<s>\"\n\\<\n\n</><e>a\"b\n</><n>-3\n</><b>True\n</><l>[\"x\"]\n</><p>éé\n</>.": true,
		"<e>\n</><n>1\n</><b>null\n</>.": true,
		".":                              false, "<n>21\n</>.": false, "<n>1\n</>": false, "<s>a\n</><n>1\n</>.": false, "<s>a\n</>b\n</><n>1\n</>.": false,
		"<e>\"\"\n</><n>1\n</>.": false, "<n>1\n</><l>[x]\n</>.": false, "<n>1\n</><p>e\n</>.": false, "<n>1\n</><z>1\n</>.": false,
	} {
		if accepts(start(t, spec), text) != want {
			t.Errorf("is %q allowed? want %v", text, want)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		if text, _, err := wander(t, start(t, spec), random, 30); err != nil {
			t.Fatalf("%q led to %v", text, err)
		}
	}
}

func TestOnlyItsOwnTokenWritesAMarker(t *testing.T) {
	spec := &Spec{First: []int{0}, Markers: []int32{special}, Steps: []Step{
		{Until: []string{"[CALL]"}, Closed: true, Deadline: 8, Next: []int{1}}, {Unless: []string{"no"}},
	}}
	m := start(t, spec)
	for _, b := range []byte("[CALL]ab") {
		if m.Allows(stop) || m.Allows(0xff) || !m.Allows(special) || m.Advance(int32(b)) != nil {
			t.Fatalf("before %q, the text is not free, or has ended", b)
		}
	}
	logits := make([]float32, len(words.pieces))
	if err := m.Mask(logits); err != nil {
		t.Fatal(err)
	}
	for id, logit := range logits {
		if (logit == 0) != (id == special) {
			t.Errorf("at the deadline, token %d has the logit %v", id, logit)
		}
	}
	if m.Advance(special) != nil || !m.Allows(stop) || m.Allows(special) {
		t.Error("the marker does not end the step, or may come again")
	}
}
