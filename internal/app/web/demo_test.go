package web

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tools/web tests three stages in a browser. With two, the same pair of peers holds both links.
func TestDemoOfTwoStages(t *testing.T) {
	dir := t.TempDir()
	must(t, testmodel.Write(filepath.Join(dir, "model"), 1))
	s, err := swarm.Start(t.Context(), swarm.Options{
		Publish: publish.Options{Model: filepath.Join(dir, "model"), Out: filepath.Join(dir, "out"), Stages: 2, Quant: model.F32},
		Peer:    node.Config{Threads: 1, Rotate: 20 * time.Second},
	})
	must(t, err)
	defer func() { must(t, s.Close()) }()
	c, err := s.Client(t.Context(), "client")
	must(t, err)
	defer func() { must(t, c.Close()) }()
	site := ForDemo(s, c, noTraining)
	call := func(method, path, body string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(body)))
		return w
	}

	t.Run("only copies from one epoch answer as the ring does", func(t *testing.T) {
		stream, finished := strings.CutSuffix(call("POST", "/ui/v1/demo/steal", `{"prompt": "Hello"}`).Body.String(), "data: [DONE]\n\n")
		texts, matching := map[string]string{}, map[string]int{}
		for data := range strings.SplitSeq(strings.TrimSpace(stream), "\n\n") {
			var event theftEvent
			must(t, json.Unmarshal([]byte(strings.TrimPrefix(data, "data: ")), &event))
			texts[event.Model] += event.Text
			for _, epochs := range event.Epochs {
				if epochs[0] == epochs[1] {
					matching[event.Model]++
				}
			}
		}
		if !finished || len(texts["ring"]) != theftTokens || texts["together"] != texts["ring"] || texts["apart"] == texts["ring"] {
			t.Errorf("answers %q in:\n%s", texts, stream)
		}
		if matching["apart"] != 0 || matching["together"] != 2 {
			t.Errorf("links copied in one epoch: %v", matching)
		}
	})

	t.Run("requests", func(t *testing.T) {
		for _, step := range []struct {
			method, path, body string
			status             int
			says               string
		}{
			{"GET", "/", "", http.StatusOK, "<title>Gimbal"},
			{"GET", "/ui/v1/demo/peers/stage-1/stop", "", http.StatusNotFound, ""},
			{"POST", "/ui/v1/demo/peers/publisher/start", "", http.StatusNotFound, "no peer named"},
			{"POST", "/ui/v1/demo/peers/..%2Fout%2Fstage-1/start", "", http.StatusNotFound, "no peer named"},
			{"POST", "/ui/v1/demo/peers/stage-1/start", "", http.StatusNoContent, ""},
			{"POST", "/ui/v1/demo/steal", "prompt=x", http.StatusBadRequest, "must be JSON"},
			{"POST", "/ui/v1/demo/steal", `{"prompt": " "}`, http.StatusBadRequest, "empty"},
			{"POST", "/ui/v1/demo/steal", `{"prompt": "` + strings.Repeat("x", maxTheftPrompt+1) + `"}`, http.StatusBadRequest, "shorten"},
			{"POST", "/ui/v1/demo/peers/stage-0/stop", "", http.StatusNoContent, ""},
			{"POST", "/ui/v1/demo/peers/stage-0/stop", "", http.StatusNoContent, ""},
			{"GET", "/ui/v1/state", "", http.StatusOK, `"gap":{"stage":0,`},
			{"GET", "/ui/v1/ledger", "", http.StatusOK, `{"contributions":[`},
			{"POST", "/ui/v1/demo/steal", `{"prompt": "x"}`, http.StatusConflict, "the ring is broken"},
		} {
			w := call(step.method, step.path, step.body)
			if w.Code != step.status || !strings.Contains(w.Body.String(), step.says) || w.Header().Get("Content-Security-Policy") != policy {
				t.Errorf("%s %s: %d %v %s", step.method, step.path, w.Code, w.Header(), w.Body)
			}
		}
	})
}

func noTraining() *Training { return nil }
