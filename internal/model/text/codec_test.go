package text

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/model/hub"
)

// load sends the assets through JSON, as a manifest does.
func load(t testing.TB, dir string) *Codec {
	t.Helper()
	read, err := ReadAssets(dir)
	check(t, err)
	data, err := json.Marshal(read)
	check(t, err)
	codec, err := Load(data)
	check(t, err)
	return codec
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func goldenTime() time.Time { return time.Date(2025, 3, 7, 14, 5, 9, 0, time.UTC) }

func compareWithGolden(t *testing.T, codec *Codec, path string) {
	var golden struct {
		Texts []struct {
			Text, Decoded string
			IDs           []int32
		}
		Chats []struct {
			Messages      []Message
			Prompt, Error string
			IDs           []int32
		}
	}
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(data, &golden))
	if _, err := codec.chatTemplate(); len(golden.Texts) == 0 || len(golden.Chats) == 0 && !errors.Is(err, ErrNoTemplate) {
		t.Fatal("the golden file lacks cases")
	}
	for _, want := range golden.Texts {
		if ids, err := codec.Encode(want.Text); err != nil || !slices.Equal(ids, want.IDs) {
			t.Errorf("Encode(%q) = %v, %v; want %v", want.Text, ids, err, want.IDs)
		}
		if text := codec.Decode(want.IDs); text != want.Decoded {
			t.Errorf("Decode(%v) = %q; want %q", want.IDs, text, want.Decoded)
		}
	}
	for _, want := range golden.Chats {
		prompt, err := codec.Render(Chat{Messages: want.Messages}, goldenTime())
		if prompt != want.Prompt || (err != nil) != (want.Error != "") || err != nil && !strings.Contains(err.Error(), want.Error) {
			t.Errorf("render(%q) = %q, %v; want %q, %q", want.Messages, prompt, err, want.Prompt, want.Error)
		}
		layout, _ := codec.Layout(Chat{Messages: want.Messages}, goldenTime())
		if ids, err := codec.EncodeLayout(layout); err != nil || !slices.Equal(ids, want.IDs) {
			t.Errorf("ids of %q = %v, %v; want %v", prompt, ids, err, want.IDs)
		}
	}
}

func TestMatchesTransformers(t *testing.T) {
	for _, name := range []string{"smollm2", "qwen", "llama3", "mistral", "llama2", "spm-always", "spm-first", "spm-never", "options", "unknowns"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join("testdata", name)
			compareWithGolden(t, load(t, dir), filepath.Join(dir, "golden.json"))
		})
	}
}

func realModel(t testing.TB) string {
	if os.Getenv("GIMBAL_TEST_REAL") != "1" {
		t.Skip("set GIMBAL_TEST_REAL=1 to use the real model")
	}
	dir, err := hub.Fetch(t.Context(), "HuggingFaceTB/SmolLM2-135M-Instruct", nil)
	check(t, err)
	return dir
}

func TestRealSmolLM2(t *testing.T) {
	compareWithGolden(t, load(t, realModel(t)), "testdata/real-smollm2.json")
}

func BenchmarkNewRealSmolLM2(b *testing.B) {
	assets, err := ReadAssets(realModel(b))
	check(b, err)
	for b.Loop() {
		_, err := New(assets)
		check(b, err)
	}
}

func TestChatHasOneBOS(t *testing.T) {
	codec := load(t, "testdata/llama3")
	bos, _ := codec.words.ID("<|begin_of_text|>")
	ids, err := codec.EncodeChat([]Message{{Role: "user", Content: "hello"}})
	check(t, err)
	if ids[0] != bos || slices.Contains(ids[1:], bos) {
		t.Errorf("got %v, want %d first and only there", ids, bos)
	}
}

func TestRawTextSurvivesABadTemplate(t *testing.T) {
	assets, err := ReadAssets("testdata/smollm2")
	check(t, err)
	for _, assets.ChatTemplate = range []string{"", "{% include 'file' %}"} {
		codec, err := New(assets)
		check(t, err)
		if _, err := codec.EncodeChat([]Message{{Role: "user", Content: "hi"}}); err == nil || !strings.Contains(err.Error(), "--raw") {
			t.Errorf("template %q: got %v, want advice to use --raw", assets.ChatTemplate, err)
		}
		_, err = codec.Encode("hi")
		check(t, err)
	}
}

func TestStreamSendsWholeCharacters(t *testing.T) {
	for _, name := range []string{"qwen", "mistral"} {
		codec := load(t, filepath.Join("testdata", name))
		ids, err := codec.words.Encode("\U00020bb7", false)
		check(t, err)
		stream, cut := codec.NewStream(), codec.NewStream()
		for _, id := range ids[:len(ids)-1] {
			if early := stream.Push(id) + cut.Push(id); early != "" {
				t.Errorf("%s: sent %q early", name, early)
			}
		}
		if got := stream.Push(ids[len(ids)-1]) + stream.Flush(); got != "\U00020bb7" {
			t.Errorf("%s: got %q", name, got)
		}
		if got := cut.Flush(); got != "\ufffd" {
			t.Errorf("%s: a cut character flushed as %q", name, got)
		}
	}
}

func TestAnyIDsDecodeToValidText(t *testing.T) {
	codec, random := load(t, "testdata/qwen"), rand.New(rand.NewPCG(1, 2))
	if got := codec.Decode([]int32{-1, 5000, 1 << 30}); got != "" {
		t.Errorf("unknown ids gave %q", got)
	}
	stream := codec.NewStream()
	for range 20000 {
		if part := stream.Push(random.Int32N(900) - 20); !utf8.ValidString(part) || len(stream.held) > 3 {
			t.Fatalf("sent %q and held %q", part, stream.held)
		}
	}
}

// A quadratic step would take hours on these.
func TestLongWordsRoundTrip(t *testing.T) {
	codec := load(t, "testdata/qwen")
	for _, unit := range []string{"the", " ", "\n ", "7"} {
		text := strings.Repeat(unit, 200_000)
		ids, err := codec.Encode(text)
		check(t, err)
		if codec.Decode(ids) != text {
			t.Errorf("a run of %q did not survive", unit)
		}
	}
}

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/smollm2")))
	for name, content := range files {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return dir
}

func TestStopsAreTheUnion(t *testing.T) {
	for _, c := range []struct {
		files map[string]string
		want  []int32
	}{
		{map[string]string{"config.json": `{"eos_token_id": null}`}, []int32{2}},
		{map[string]string{"config.json": `{"eos_token_id": 9}`, "generation_config.json": "\ufeff{\"eos_token_id\": [9, 0]}\r\n"}, []int32{0, 2, 9}},
		{map[string]string{"special_tokens_map.json": `{"eos_token": {"content": "<|im_start|>"}}`}, []int32{1, 2}},
	} {
		dir := folder(t, c.files)
		opened, err := Open(dir)
		check(t, err)
		if loaded := load(t, dir); !slices.Equal(opened.Stops(), c.want) || !slices.Equal(loaded.Stops(), c.want) {
			t.Errorf("%v: got %v, and %v once published; want %v", c.files, opened.Stops(), loaded.Stops(), c.want)
		}
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "generation_config.json"} {
		if _, err := ReadAssets(folder(t, map[string]string{name: `{"cut`})); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	pointer := map[string]string{"tokenizer.json": "version https://git-lfs.github.com/spec/v1\n"}
	if _, err := ReadAssets(folder(t, pointer)); err == nil || !strings.Contains(err.Error(), "git lfs pull") {
		t.Errorf("a git-lfs pointer: got %v", err)
	}
	if _, err := ReadAssets(t.TempDir()); err == nil || !strings.Contains(err.Error(), "no tokenizer.json") {
		t.Errorf("an empty folder: got %v", err)
	}
	if _, err := Load([]byte(`{"cut`)); err == nil || !strings.Contains(err.Error(), "text.json is damaged") {
		t.Errorf("a cut text.json: got %v", err)
	}
	if _, err := New(Assets{Version: assetsVersion + 1}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format: got %v", err)
	}
}

func TestAContinuationKeepsItsSpace(t *testing.T) {
	for _, name := range []string{"llama2", "spm-always", "spm-first", "spm-never", "unknowns", "qwen"} {
		codec := load(t, filepath.Join("testdata", name))
		ids, err := codec.EncodeRendered("the License of the Work")
		check(t, err)
		for cut := 1; cut < len(ids); cut++ {
			text, stream := codec.Decode(ids[:cut]), codec.NewContinuation()
			for _, id := range ids[cut:] {
				text += stream.Push(id)
			}
			if text != "the License of the Work" {
				t.Errorf("%s, cut at %d: got %q", name, cut, text)
			}
		}
	}
}

func TestOnlyControlMarksAreSpecial(t *testing.T) {
	codec := load(t, "testdata/qwen")
	var special []string
	for id := range int32(codec.Size()) {
		if codec.IsSpecial(id) {
			special = append(special, codec.Piece(id))
		}
	}
	if !slices.Equal(special, []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) || codec.Piece(int32(codec.Size()-1)) != "<x>" {
		t.Errorf("got %q among %d", special, codec.Size())
	}
}
