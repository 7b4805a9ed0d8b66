package web

import (
	"encoding/json"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

// tools/web tests one blind stage alone. This has two, and an ordinary stage after them.
func TestOnlyTwoSeatsOfOneEpochGiveTheModel(t *testing.T) {
	dir := t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "model"), 1))
	s, err := swarm.Start(t.Context(), swarm.Options{
		Publish: publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Blind: "4", BlindStages: 2, Stages: 2, Quant: model.F32},
		Peer:    node.Config{Threads: 1},
	})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	c, err := s.Client(t.Context(), "client")
	must(t, err)
	defer func() { must(t, c.Close()) }()
	site, w := ForDemo(s, c, noTraining), httptest.NewRecorder()
	site.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), "POST", "/ui/v1/demo/steal", strings.NewReader(`{"prompt": "Hello"}`)))

	stream, finished := strings.CutSuffix(w.Body.String(), "data: [DONE]\n\n")
	texts, copies := map[string]string{}, map[string]theftEvent{}
	for data := range strings.SplitSeq(strings.TrimSpace(stream), "\n\n") {
		var event theftEvent
		must(t, json.Unmarshal([]byte(strings.TrimPrefix(data, "data: ")), &event))
		if texts[event.Model] += event.Text; event.Spread != nil {
			copies[event.Model] = event
		}
	}
	if !finished || len(texts["ring"]) != theftTokens || len(copies) != 3 {
		t.Fatalf("answers %q in:\n%s", texts, stream)
	}
	for name, stolen := range copies {
		works, counts := name == "seats-together", stolen.Spread.Counts
		if flat := slices.Max(counts) < 2*slices.Min(counts); (texts[name] == texts["ring"]) != works || flat == works {
			t.Errorf("%s answers %q where the ring answers %q, and has the spread %v", name, texts[name], texts["ring"], counts)
		}
		if shares := stolen.Shares; name != "one-seat" && (len(shares) != 4 || shares[3].Seat != "b2" || (shares[2].Epoch == shares[3].Epoch) != works) {
			t.Errorf("%s copied %v", name, shares)
		}
	}
}
