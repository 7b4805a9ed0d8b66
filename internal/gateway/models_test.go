package gateway

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/corpus"
	"github.com/gimbal/gimbal/internal/training"
	"github.com/gimbal/gimbal/internal/tuner"
	"github.com/gimbal/gimbal/internal/versions"
	"github.com/gimbal/gimbal/node"
)

func TestAVersionIsChosenByNameWithoutARestart(t *testing.T) {
	r := startRing(t, 1, false)
	const question = `"prompt":"yo","max_tokens":6,"temperature":0,"model":`
	base := r.ask(t, completionsPath, question+`"any"`).texts[0]

	other, err := r.Client(t.Context(), "tuner")
	must(t, err)
	defer func() { must(t, other.Close()) }()
	job := tuner.Job{Name: "pirate", Settings: training.Settings{Rank: 4, Window: 16}, Steps: 20, Batch: 1, Rate: 0.02, CheckpointEvery: 20}
	examples, err := corpus.Read("data.jsonl", []byte(strings.Repeat(`{"text": "yo-ho-ho-ho"}`+"\n", 2)), other.Codec, job.Window)
	must(t, err)
	job.Train, job.HeldOut = corpus.Split(examples, 1)
	_, err = tuner.Run(t.Context(), other, job, func(tuner.Event) {})
	must(t, err)
	r.await(t, "every stage serves it", func(s node.Status) bool { return len(s.Versions) == 1 })

	var list struct{ Data []struct{ ID string } }
	must(t, json.NewDecoder(send(t.Context(), t, http.MethodGet, r.url+"/v1/models", "").Body).Decode(&list))
	if len(list.Data) != 2 || list.Data[0].ID != r.Manifest.Name || list.Data[1].ID != "pirate" {
		t.Errorf("got %+v", list.Data)
	}
	for name, want := range map[string]string{"Pirate": "-ho-ho", r.Manifest.Name: base, "any": base} {
		if got := r.ask(t, completionsPath, question+quote(name)).texts[0]; got != want {
			t.Errorf("%s gives %q, not %q", name, got, want)
		}
	}

	_, err = other.Publish(t.Context(), versions.Description{Name: "pirate"})
	must(t, err)
	response := post(t.Context(), t, r.url+completionsPath, "{"+question+`"pirate"}`)
	if got := readReply(t, response); response.StatusCode != http.StatusNotFound || got.Error.Code != "model_not_found" {
		t.Errorf("the removed version gives status %d and %+v", response.StatusCode, got)
	}
}
