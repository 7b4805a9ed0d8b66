package e2e

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// With this variable set to 1, the story is of SmolLM2 in q8_0, which it downloads.
const realStory = "GIMBAL_TEST_STORY"

type updated struct {
	Revision int
	InForce  bool     `json:"in_force"`
	Paused   []string `json:"paused_versions"`
}

func updating(flags ...string) []string {
	return append([]string{"update", "--dir", "publisher", "--json"}, flags...)
}

type continuation struct {
	Model   string
	Choices []struct{ Text string }
	Error   struct{ Message string }
}

// continuations asks without pause until stop is called, which returns the texts that each model gave.
func (a apiServer) continuations() (stop func() map[string][]string) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	var stopped bool
	texts := map[string][]string{}
	ask := func() bool {
		var c continuation
		a.call(http.MethodPost, "/completions", `{"model": "any", "temperature": 0, "max_tokens": 6, "prompt": "The capital of France is"}`, &c)
		if len(c.Choices) == 0 {
			a.t.Errorf("an answer failed: %s", c.Error.Message)
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		texts[c.Model] = append(texts[c.Model], c.Choices[0].Text)
		return true
	}
	ask() // One comes before whatever the caller does next.
	for range 2 {
		asking.Go(func() {
			for last := false; !last; time.Sleep(100 * time.Millisecond) {
				mu.Lock()
				last = stopped
				mu.Unlock()
				if !ask() {
					return
				}
			}
		})
	}
	stop = func() map[string][]string {
		mu.Lock()
		stopped = true
		mu.Unlock()
		asking.Wait()
		return texts
	}
	a.t.Cleanup(func() { stop() })
	return stop
}

func TestACommunityOutlivesItsFirstModel(t *testing.T) {
	r := newRing(t)
	first, newer, quant, isReal := "model", "newer", "f32", os.Getenv(realStory) == "1"
	if must(t, testmodel.Write(r.path(newer), 2)); isReal {
		first, newer, quant, r.rotate = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct", "q8_0", "10s"
		r.env, r.patience = []string{"HF_HUB_OFFLINE=" + os.Getenv("HF_HUB_OFFLINE"), "HF_HOME=" + os.Getenv("HF_HOME")}, 20*time.Minute
	}
	continueText := func(flags ...string) []string {
		return append([]string{"chat", "--dir", "client", "--raw", "--temperature", "0", "--max-tokens", "6", "--prompt", "The capital of France is", "--json"}, flags...)
	}

	// Publish, invite and serve.
	r.run("publish", first, "--out", ".", "--quant", quant)
	r.serve("stage-0")
	entry := r.addr("stage-0")
	r.serve("stage-1", "--peer", entry)
	r.serve("stage-2", "--peer", entry)
	r.serve("ada", "--join", r.invite("--stage", "1", "--operator", "ada", "--peer", entry))
	r.waitServing()

	// Top up.
	r.start(continueText("--join", r.invite("--client", "--operator", "bob", "--credit", "1"))...).fails("out of credit")
	r.run("credit", "--dir", "publisher", "--operator", "bob", "--add", "100000000")
	before := decode[answer](t, r.run(continueText()...))

	// Tune and export.
	r.replace([]byte(strings.Repeat("The capital of France is a port, and its people say arr.\n\n", 20)), "sea.txt")
	r.run("tune", "--dir", "tuner", "--join", r.invite("--tune", "--operator", "cy"), "--data", "sea.txt", "--window", "16", "--batch", "1", "--steps", "2", "--rank", "1")
	r.run("export", "--dir", "publisher", "--version", "sea", "--out", "adapter")

	// Update under load. The publisher's first run is killed, and so is a holder.
	api := r.api()
	stop := api.continuations()
	killed := r.start(updating("--model", newer, "--token-price", "40")...)
	r.until("stage-0", "hears of the revision", func(s node.Status) bool { return s.Pending != nil || s.Revision == 1 })
	killed.kill()
	r.kill("ada")
	r.invite("--client")
	if _, err := os.Stat(r.path("publisher", "revisions", ".unfinished")); err == nil {
		t.Error("the killed run's shards outlast the next command")
	}
	if u := decode[updated](t, r.run(updating("--model", newer, "--token-price", "40")...)); u.Revision != 1 || !u.InForce {
		t.Fatalf("the update came to %+v", u)
	}
	texts := stop()
	r.serve("ada")
	r.until("ada", "has caught up", func(s node.Status) bool { return s.Serving && s.Revision == 1 })

	after := decode[answer](t, r.run(continueText()...))
	if t.Logf("%d answers from %s, such as %q, and %d from %s, such as %q", len(texts[first]), first, before.Text, len(texts[newer]), newer, after.Text); len(texts[first]) == 0 || len(texts[newer]) == 0 {
		t.Errorf("the load saw only %v", texts)
	}
	if !isReal && (before.Text == after.Text || !slices.Equal(slices.Compact(texts[first]), []string{before.Text}) || !slices.Equal(slices.Compact(texts[newer]), []string{after.Text})) {
		t.Errorf("under load, the models said %q", texts)
	}
	if chat := r.run("chat", "--dir", "client", "--temperature", "0", "--max-tokens", "12", "--prompt", "What is the capital of France?"); isReal {
		wantWords(t, chat, "Paris") // Only the newer model has a chat template.
	}
	wantWords(t, api.stderr.String(), "the price of a token is now 40 credits")
	wantWords(t, r.run("models", "--dir", "client"), newer, "revision 1, at 40 credits", "Not served: sea", "an update has replaced")
	wantWords(t, r.run("members", "--dir", "publisher"), "ada", "bob", "cy")
	r.run("export", "--dir", "publisher", "--version", "sea", "--out", "adapter again")
	if !bytes.Equal(r.read("adapter", "adapter_model.safetensors"), r.read("adapter again", "adapter_model.safetensors")) {
		t.Error("the version exports differently since the update")
	}

	// Lose a stage, and recover.
	r.lose("stage-2")
	r.run("recover", "--dir", "publisher", "--stage", "2", "--out", "new")
	r.serve(filepath.Join("new", "stage-2"))
	r.waitServing()
	if again := decode[answer](t, r.run(continueText()...)); again.TokenIDs[0] != after.TokenIDs[0] || !isReal && again.Text != after.Text {
		t.Errorf("the recovered ring says %q, and not %q", again.Text, after.Text)
	}
	wantWords(t, r.run("status", "--dir", filepath.Join("new", "stage-2")), newer, "1, at 40 credits")
}

func TestUpdateNamesWhatStandsInItsWay(t *testing.T) {
	r := newRing(t)
	r.found("--stages", "2", "--recovery", "offline.json")
	for name, edit := range map[string][2]string{
		"newer": {}, "shorter": {`"max_position_embeddings": 2048`, `"max_position_embeddings": 1024`}, "derived": {"{", `{"_name_or_path": "acme/base",`},
	} {
		must(t, testmodel.Write(r.path(name), 2))
		r.replace(bytes.Replace(r.read(name, "config.json"), []byte(edit[0]), []byte(edit[1]), 1), name, "config.json")
	}
	r.start(updating("--model", "newer")...).fails("--recovery")
	r.start(updating("--model", "shorter", "--recovery", "offline.json")...).fails("context length is 1024", "same shape")
	r.start(updating("--model", "derived", "--recovery", "offline.json")...).fails("acme/base", "--allow-derived")
	book := r.read("publisher", "book.json")
	r.replace(regexp.MustCompile(`"source": ".*"`).ReplaceAll(book, []byte(`"source": "acme/open"`)), "publisher", "book.json")
	r.start(updating("--model", "newer", "--recovery", "offline.json")...).fails("revision 0 was acme/open", "--allow-derived")
	r.replace(book, "publisher", "book.json")
	r.start(updating("--rollback", "3")...).fails("no revision 3")
	r.ask()

	wantWords(t, r.run("update", "--dir", "publisher", "--layer-price", "0"), "Revision 1 is signed", "founder-1 (stage 1)", "peernode agree")
	wantWords(t, r.run("status", "--dir", "s1"), "from 1 to 0 credits")
	wantWords(t, r.run("agree", "--dir", "s1"), "agrees to revision 1")
	r.until("s0", "changes over", func(s node.Status) bool { return s.Revision == 1 })
	wantWords(t, r.run("update", "--dir", "publisher", "--model", "derived", "--allow-derived", "--recovery", "offline.json"), "Revision 2 is in force: derived", "`peernode update --rollback 1 --dir publisher --recovery offline.json`")

	// A rollback needs the first model, wherever that is now.
	must(t, os.Rename(r.path("model"), r.path("moved")))
	r.start(updating("--rollback", "0", "--recovery", "offline.json")...).fails("pass --model")
	r.start(updating("--rollback", "0", "--recovery", "offline.json", "--model", "newer")...).fails("not the one that was published")
	r.run(updating("--rollback", "0", "--recovery", "offline.json", "--model", "moved")...)
	r.ask()
}

// wantUpdatable is for a ring that an earlier release published.
func (r *ring) wantUpdatable(entry string) {
	must(r.t, testmodel.Write(r.path("newer"), 2))
	// Freezing hid the first model's path, so it reads as a public name.
	r.run(updating("--model", "newer", "--allow-derived", "--recovery", "recovery.json", "--peer", entry)...)
	if got := decode[answer](r.t, r.run(question("--max-tokens", "4", "--json")...)); got.Revision != 1 || slices.Equal(got.TokenIDs, r.want) {
		r.t.Errorf("after an update, revision %d answers %v", got.Revision, got.TokenIDs)
	}
}
