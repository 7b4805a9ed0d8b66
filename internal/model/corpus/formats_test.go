package corpus

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// fixture reads one that tools/fixtures/corpus_files.py wrote.
func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/files/" + name)
	must(t, err)
	return string(data)
}

func expectSame(t *testing.T, family, clean string, files map[string]string) {
	t.Helper()
	codec := codecOf(t, "qwen", "families/"+family)
	want, err := read(t, "clean.jsonl", clean, codec, 1000)
	must(t, err)
	for name, data := range files {
		if got, err := read(t, name, data, codec, 1000); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v\n got %q\nwant %q", name, err, show(codec, got), show(codec, want))
		}
	}
}

func TestEveryLayoutGivesTheSameTokens(t *testing.T) {
	const (
		system, question = `{"role": "system", "content": "Hush."}`, `{"role": "user", "content": "Name it.\n\n7"}`
		alpaca           = `{"system": "Hush.", "instruction": "Name it.", "input": 7, "output": "Yes."}`
	)
	inCell := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	expectSame(t, "qwen2.5", chat(system, question, yes), map[string]string{
		"alpaca.jsonl":   alpaca,
		"alpaca.json":    "[\r\n" + strings.ReplaceAll(alpaca, ", ", ",\r\n  ") + "\r\n]\r\n",
		"rendered.jsonl": `{"text": "### Instruction: Name it. ### Response: Yes.", ` + alpaca[1:] + "\n" + `{"instruction": "a", "output": "", "text": "### a"}`,
		"dolly.jsonl":    `{"System Prompt": "Hush.", "instruction": "Name it.", "context": "7", "response": "Yes.", "category": "qa"}`,
		"orca.jsonl":     `{"system_prompt": "Hush.", "question": "Name it.\n\n7", "response": "Yes."}`,
		"sharegpt.jsonl": `{"conversations": [{"from": "system", "value": "Hush."}, {"from": "Human", "value": "Name it.\n\n7"}, {"from": "gpt", "value": "Yes.", "weight": 1}]}`,
		"factory.jsonl":  `{"system": "Hush.", "tools": "", "conversations": [{"from": "human", "value": "Name it.\n\n7"}, {"from": "gpt", "value": "Yes."}]}`,
		"trl.jsonl":      `{"prompt": [` + system + `, ` + question + `], "completion": [` + yes + `]}`,
		"ultra.jsonl":    `{"prompt": "Name it.", "prompt_id": "x", ` + chat(system, question, yes)[1:],
		"alpaca.csv":     "System,Instruction,Input,Output\nHush.,Name it.,7,Yes.\n",
		"messages.csv":   "id,messages\n1," + inCell(`[`+system+`, `+question+`, `+yes+`]`),
		"trl.tsv":        "prompt\tcompletion\n[" + system + ", " + question + "]\t[" + yes + "]\n",
	})
	call := `{"name": "f", "arguments": {"a": 1}}`
	expectSame(t, "qwen2.5", `{"tools": [{"name": "f"}], `+chat(ask, reply(`"tool_calls": [{"function": `+call+`}]`), `{"role": "tool", "content": "7"}`, yes)[1:], map[string]string{
		"a.jsonl": fmt.Sprintf(`{"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "Zoë?"}, {"from": "function_call", "value": %q}, {"from": "observation", "value": "7"}, %s]}`, call, yes),
	})
	expectSame(t, "qwen2.5", chat(ask, reply(`"content": "No.", "weight": 0`), ask, yes), map[string]string{
		"a.jsonl": `{"prompt": [` + ask + `, ` + reply(`"content": "No."`) + `, ` + ask + `], "completion": "Yes."}`,
	})
}

func TestFilesFromOtherWriters(t *testing.T) {
	for clean, others := range map[string][]string{
		"chats.jsonl":  {"chats.parquet", "chats.jsonl.gz", "chats.jsonl.bz2", "chats.jsonl.xz", "chats.jsonl.zst"},
		"alpaca.jsonl": {"alpaca.parquet"},
	} {
		files := map[string]string{}
		for _, name := range others {
			whole := fixture(t, name)
			files[strings.ToUpper(name)] = whole
			if _, err := read(t, name, whole[:len(whole)-9], codecOf(t, "qwen", "families/qwen2.5"), 1000); !strings.Contains(fmt.Sprint(err), "fetch it again") {
				t.Errorf("%s, cut short: got %v", name, err)
			}
		}
		expectSame(t, "qwen2.5", fixture(t, clean), files)
	}
}

func TestTablesAsSpreadsheetsSaveThem(t *testing.T) {
	const rows = "\"Zoë, \"\"so\"\";\nsay\",\" Yes\"\nA 5\" nail,\"Ahoy\" he said\n"
	semicolons, tabs := strings.NewReplacer(`",`, `";`, "l,", "l;"), strings.NewReplacer(`",`, "\"\t", "l,", "l\t")
	expectSame(t, "qwen2.5", `{"prompt": "Zoë, \"so\";\nsay", "completion": " Yes"}`+"\n"+`{"prompt": "A 5\" nail", "completion": "\"Ahoy\" he said"}`, map[string]string{
		"plain.csv":  "prompt,completion\n" + rows,
		"excel.csv":  "\ufeff" + strings.ReplaceAll("\"Prompt\", Completion ,,\n,,,\n"+rows+",,,\n\n", "\n", "\r\n"),
		"mac.csv":    strings.ReplaceAll("prompt,completion\n"+rows, "\n", "\r"),
		"german.csv": "sep=;\nMy \"best\" data, 2026;\n;\nPROMPT;COMPLETION\n" + semicolons.Replace(rows),
		"utf16.tsv":  utf16(t, unicode.UseBOM, "prompt\tcompletion\n"+tabs.Replace(rows)),
		"flags.csv":  "prompt,completion,train\nNot,this,FALSE\nNor,,TRUE\nprompt,completion,train\n" + rows,
	})
	expectSame(t, "qwen2.5", `{"text": "One, two; three"}`+"\n"+`{"text": "a\nb"}`, map[string]string{
		"one.csv":   "Text\nOne, two; three\n\n\"a\nb\"\n",
		"index.csv": ",text\n0,\"One, two; three\"\n1,\"a\nb\"\n",
	})
}

func TestCellsAreThoseThatEncodingCSVWrote(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 0))
	for range 2000 {
		cells := make([]string, 2+random.IntN(3))
		for i := range cells {
			for range random.IntN(5) {
				cells[i] += []string{`"`, ",", "\n", " ", "é"}[random.IntN(5)]
			}
		}
		var written strings.Builder
		must(t, csv.NewWriter(&written).WriteAll([][]string{cells}))
		lines := strings.Split(written.String(), "\n")
		got, err := splitCells(lines[0], ",", func() (string, error) { lines = lines[1:]; return lines[0], nil })
		if !slices.Equal(got, cells) {
			t.Fatalf("%q gave %q, %v", written.String(), got, err)
		}
	}
}

func TestTheLossIsOnTheCompletionAndItsEnd(t *testing.T) {
	for tokenizer, want := range map[string]string{"smollm2": "Zoë is« the one.<|im_end|>»", "llama3": "<|begin_of_text|>Zoë is« the one.<|eot_id|>»"} {
		codec := codecOf(t, tokenizer, "")
		if examples, err := read(t, "a.jsonl", `{"prompt": "Zoë is", "completion": " the one."}`, codec, 100); show(codec, examples) != want {
			t.Errorf("%s: got %q, %v", tokenizer, show(codec, examples), err)
		}
	}
}

func TestTheSummarySaysWhatWasLeftOutAndWhy(t *testing.T) {
	long := strings.Repeat("7 ", 99)
	lines := []string{
		`{"id": 1, ` + oneTurn[1:], chat(ask, reply(`"content": "`+long+`"`)), "", chat(ask), chat(yes), chat(ask, reply(`"contnet": "a"`)),
		`{"prompt": "` + long + `", "completion": "a"}`, `{"text": "No.", "weight": 0}`, `{"text": " "}`,
	}
	examples, summary, err := Read("a.jsonl", []byte(strings.Join(lines, "\n")), chatML(t), 100)
	must(t, err)
	want := fmt.Sprintf(`Read a.jsonl as JSON Lines of messages (1 record). The loss is on the assistant's answers.
That is 1 example of %d tokens, with the loss on %d.
Ignored the field "id".
Left out 2 examples of over 100 tokens (raise --window to keep them): line 2; line 7.
Left out 2 examples with no answer or text to learn: line 4; line 9.
Left out 1 example in which the assistant speaks first (put a message before it, or give it "weight": 0): line 5.
Left out 1 example with a message whose "content" is missing or empty: line 6.
Left out 1 example marked as not to be learnt: line 8.`, len(examples[0].Tokens), len(examples[0].targets()))
	if got := summary.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestALongTextIsCutBetweenCharacters(t *testing.T) {
	for _, unit := range []string{"a line\n", "words ", "😸"} {
		whole := "x" + strings.Repeat(unit, 5*passageBytes/2/len(unit))
		next, err := openSource("a.txt", strings.NewReader(whole), 0)
		must(t, err)
		var joined string
		for r, err := next(); err == nil; r, err = next() {
			if must(t, r.fault); len(r.text) > passageBytes || !strings.HasSuffix(strings.TrimSpace(r.text), strings.TrimSpace(unit)) {
				t.Fatalf("%q: a passage of %d bytes ends with %q", unit, len(r.text), r.text[len(r.text)-9:])
			}
			joined += r.text
		}
		if joined != whole {
			t.Errorf("%q: the passages are not the text", unit)
		}
	}
}
