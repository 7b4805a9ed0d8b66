package corpus

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"
)

func TestAnEmptyAnswerIsLeftOutInEveryFormat(t *testing.T) {
	type plain struct {
		Prompt     string  `parquet:"prompt"`
		Completion *string `parquet:"completion,optional"`
	}
	type rendered struct {
		plain
		Text string `parquet:"text"`
	}
	var plainFile, renderedFile strings.Builder
	answered, unanswered := plain{"Zoë?", new("Yes.")}, plain{"Who?", nil}
	must(t, parquet.Write(&plainFile, []plain{answered, unanswered}))
	must(t, parquet.Write(&renderedFile, []rendered{{answered, "Zoë?Yes."}, {unanswered, "Who?"}}))
	expectSame(t, "qwen2.5", `{"prompt": "Zoë?", "completion": "Yes."}`, map[string]string{
		"plain.parquet": plainFile.String(), "rendered.parquet": renderedFile.String(),
		"rendered.csv": "prompt,completion,text\nZoë?,Yes.,Zoë?Yes.\nWho?,,Who?\n",
		"excel.txt":    utf16(t, unicode.UseBOM, "Prompt\tCompletion\r\nZoë?\tYes.\r\nWho?\t\r\n"),
	})
}

func TestWhatWouldBeLearntWronglyIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ data, want string }{
		"pandas.csv":  {",prompt,completion\n" + `0,"[{'role': 'user', 'content': 'a'}]","[{'role': 'assistant', 'content': 'b'}]"`, "to_json"},
		"pandas.json": {`{"prompt":{"0":"a","1":"b"},"completion":{"0":"c","1":"d"}}`, `orient="records"`},
		"values.csv":  {"id,type,body\n1,text,Hello\n2,picture,Bye\n", "no header"},
		"mmlu.jsonl":  {`{"question": "Which?", "choices": ["a", "b"], "answer": 1}`, `"choices"`},
		"book.xlsx":   {"PK\x03\x04\x00", "as CSV"},
	} {
		if _, err := read(t, name, c.data, chatML(t), 200); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestLaterDamageCostsOnlyItselfAndIsTold(t *testing.T) {
	good := strings.Repeat("abcdefg\n", 100)
	for name, c := range map[string]struct{ data, last, news string }{
		"a.txt": {good + "Zo\xeb\nlast\n", "ast", "1 example that could not be read: line 101"},
		"a.csv": {"text\n" + good + "last\n\"open\n", "ast", "the rest of 1 file"},
	} {
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte(c.data), 0o600))
		s := stream(t, path, 1)
		if news := s.News(); news != "" {
			t.Errorf("%s began with the news %q", name, news)
		}
		texts := take(t, s, 110)
		if !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, c.last) }) {
			t.Errorf("%s lost its last line", name)
		}
		if news, again := s.News(), s.News(); !strings.Contains(news, c.news) || again != "" {
			t.Errorf("%s: got %q, and then %q", name, news, again)
		}
	}
}
