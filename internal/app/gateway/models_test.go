package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/versions"
	"github.com/gimbal/gimbal/node"
)

func TestAVersionIsChosenByNameWithoutARestart(t *testing.T) {
	r := startRing(t, 1, false)
	const question = `"prompt":"yo","max_tokens":6,"temperature":0,"model":`
	base := r.ask(t, completionsPath, question+`"any"`).texts[0]

	other, err := r.Client(t.Context(), "tuner")
	must(t, err)
	defer func() { must(t, other.Close()) }()
	job := client.TuningJob{Name: "pirate", Settings: train.Settings{Rank: 4, Window: 16}, Steps: 20, Batch: 1, Rate: 0.02, CheckpointEvery: 20}
	examples, _, err := corpus.Read("data.jsonl", []byte(strings.Repeat(`{"text": "yo-ho-ho-ho"}`+"\n", 2)), other.Codec, job.Window)
	must(t, err)
	job.Train, job.HeldOut = corpus.Split(examples, 1)
	_, err = other.Tune(t.Context(), job, func(client.TuningEvent) {})
	must(t, err)
	r.await(t, "every stage serves it", func(s node.Status) bool { return len(s.Versions) == 1 })

	aliases, err := ParseAliases([]string{"GPT-4o = Pirate", "plain"})
	must(t, err)
	must(t, aliases.Check(t.Context(), client.Only(r.client)))
	r.url = serve(t, New(client.Only(r.client), aliases), testKey)
	var list struct{ Data []struct{ ID string } }
	must(t, json.NewDecoder(send(t.Context(), t, http.MethodGet, r.url+"/v1/models", "").Body).Decode(&list))
	if got := fmt.Sprint(list.Data); got != "[{tiny} {pirate} {GPT-4o} {plain}]" {
		t.Errorf("the models are %s", got)
	}
	for name, want := range map[string]string{"Pirate": "-ho-ho", "gpt-4o": "-ho-ho", r.Manifest.Name: base, "any": base, "plain": base} {
		if got := r.ask(t, completionsPath, question+quote(name)).texts[0]; got != want {
			t.Errorf("%s gives %q, not %q", name, got, want)
		}
	}
	r.expectOfName(t, "pirat", http.StatusNotFound, "tiny, pirate")

	// That is more than the entry's rates allow at once, for greetings and for sessions.
	var burst sync.WaitGroup
	for i := range 120 {
		burst.Go(func() {
			if got := r.ask(t, completionsPath, fmt.Sprintf(`%s"pirate","stream":%v`, question, i%2 == 0)).texts[0]; got != "-ho-ho" {
				t.Errorf("in a burst, the answer is %q", got)
			}
		})
	}
	burst.Wait()

	_, err = other.Publish(t.Context(), versions.Description{Name: "pirate"})
	must(t, err)
	r.expectOfName(t, "pirate", http.StatusNotFound, "removed")
	r.expectOfName(t, "gpt-4o", http.StatusNotFound, "--alias GPT-4o=")

	// With no list of versions, a name is neither unknown nor the base model's.
	must(t, r.Stop("stage-0"))
	r.expectOfName(t, "parrot", http.StatusServiceUnavailable, "which versions")
	if response := send(t.Context(), t, http.MethodGet, r.url+"/v1/models", ""); response.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("with no entry, the list gave %s", response.Status)
	}
}

// expectOfName tries every endpoint that takes a name.
func (r *ring) expectOfName(t *testing.T, name string, status int, words string) {
	t.Helper()
	options := `{"max_tokens":1,"model":` + quote(name) + ","
	for i, response := range []*http.Response{
		post(t.Context(), t, r.url+chatPath, options+hello+"}"),
		post(t.Context(), t, r.url+chatPath, options+hello+`,"stream":true}`),
		post(t.Context(), t, r.url+completionsPath, options+`"prompt":"a"}`),
		send(t.Context(), t, http.MethodGet, r.url+"/v1/models/"+url.PathEscape(name), ""),
	} {
		if got := readReply(t, response).Error; response.StatusCode != status || got != nil && !strings.Contains(got.Message, words) {
			t.Errorf("%q gave %s and %+v at endpoint %d", name, response.Status, got, i)
		}
	}
}

func testNames(t *testing.T, r *ring) {
	defer func(name string) { r.client.Manifest.Name = name }(r.client.Manifest.Name)
	r.client.Manifest.Name = "Acme/Tiny-1B"
	for _, name := range []string{"Acme/Tiny-1B", " acme/tiny-1b ", "Tiny-1B", "any", "ANY", "GPT-4o"} {
		r.expectOfName(t, name, http.StatusOK, "")
	}
	for _, name := range []string{"Tiny", "Other/Tiny-1B", "gpt-4"} {
		r.expectOfName(t, name, http.StatusNotFound, "the ring serves Acme/Tiny-1B. If your program cannot send another name, restart this server with `--alias NAME`")
	}
	for written, want := range map[string]string{
		"": "lacks a name", "=a": "lacks a name", "a=": "lacks a name", "a,A=b": "two meanings", "a=pirat": "no such model", "acme/tiny-1b=b": "would hide",
	} {
		aliases, err := ParseAliases(strings.Split(written, ","))
		if err == nil {
			err = aliases.Check(t.Context(), client.Only(r.client))
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--alias %q gave %v", written, err)
		}
	}
}
