package metrics

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/gimbal/gimbal/node"
)

func get(m *Monitor, path string) (int, string) {
	mux, w := http.NewServeMux(), httptest.NewRecorder()
	m.Mount(mux)
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

func watching(peers map[string]node.Status) *Monitor {
	return New(Config{Peers: func() map[string]node.Status { return peers }})
}

func wantLines(t *testing.T, m *Monitor, lines ...string) string {
	t.Helper()
	_, text := get(m, "/metrics")
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line) {
			t.Errorf("%s is not in:\n%s", line, text)
		}
	}
	return text
}

func TestMetricsSayWhatTheStatusDoesAndPassTheLinter(t *testing.T) {
	m := watching(map[string]node.Status{
		"e": {
			Model: "a \"model\"\n", Stages: 3, Serving: true, Sessions: 2, Failovers: 5, Tokens: 70, Earned: 80, Spent: 60, CacheTokens: 4096, CacheTokensUsed: 64,
			Audits:  &node.AuditStatus{Audits: 9, Traffic: 11},
			Holders: []node.HolderStatus{{Stage: 1}, {Stage: 1, Unused: "isolated"}},
			Links:   []node.LinkStatus{{ID: "a", Side: "in", State: "live", Verified: true, RTTSeconds: 0.25}, {ID: "b", Side: "in", State: "frozen", Verified: true, RTTSeconds: 9}},
		},
		"h": {Stage: 1, LeaseEnds: time.Unix(1000, 0)},
	})
	m.Count("/v1/", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if _, ok := w.(http.Flusher); !ok {
			t.Error("a counted handler cannot stream")
		}
		w.WriteHeader(http.StatusTeapot)
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/anything", nil))
	text := wantLines(t, m, `gimbal_serving{peer="e"} 1`, `gimbal_serving{peer="h"} 0`, `gimbal_sessions{peer="e"} 2`, `gimbal_failovers_total{peer="e"} 5`,
		`gimbal_tokens_total{peer="e"} 70`, `gimbal_earned_credits_total{peer="e"} 80`, `gimbal_spent_credits_total{peer="e"} 60`,
		`gimbal_cache_capacity_tokens{peer="e"} 4096`, `gimbal_cache_used_tokens{peer="e"} 64`, `gimbal_audits_total{peer="e"} 9`,
		`gimbal_ring_tokens_total{peer="e",purpose="client"} 11`, `gimbal_holders{peer="e",stage="1",state="used"} 1`, `gimbal_holders{peer="e",stage="2",state="used"} 0`,
		`gimbal_links{peer="e",side="in",state="frozen"} 1`, `gimbal_links{peer="e",side="out",state="live"} 0`, `gimbal_links_usable{peer="e",side="in"} 1`,
		`gimbal_link_round_trip_max_seconds{peer="e",side="in"} 0.25`, `gimbal_lease_end_timestamp_seconds{peer="h"} 1000`,
		`gimbal_http_requests_total{code="418",route="/v1/"} 1`, "gimbal_build_info{", "go_goroutines ")
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v %v", err, problems)
	}
}

func TestOtherPeersAddNoSeries(t *testing.T) {
	count := func(others int) int {
		s := node.Status{Stages: 2, Audits: &node.AuditStatus{}}
		for i := range others {
			name := fmt.Sprint("stranger", i)
			s.Holders = append(s.Holders, node.HolderStatus{Peer: name, Operator: name, Stage: i, Unused: name})
			s.Links = append(s.Links, node.LinkStatus{ID: name, Peer: name, Side: "out", State: "live"})
		}
		return strings.Count(wantLines(t, watching(map[string]node.Status{"e": s}), "gimbal_serving"), "\ngimbal_")
	}
	if none, many := count(0), count(100); none != many {
		t.Errorf("%d series grew to %d", none, many)
	}
}

func TestRotationsNeverFallWhenALinkGoes(t *testing.T) {
	peers := map[string]node.Status{}
	m := watching(peers)
	for _, step := range []struct {
		links []node.LinkStatus
		want  string
	}{
		{[]node.LinkStatus{{ID: "a", Rotations: 10}, {ID: "b", Rotations: 1}}, "11"},
		{[]node.LinkStatus{{ID: "b", Rotations: 3}}, "13"},
		{[]node.LinkStatus{{ID: "b", Rotations: 3}, {ID: "c", Rotations: 2}}, "15"},
	} {
		peers["p"] = node.Status{Links: step.links}
		wantLines(t, m, `gimbal_rotations_total{peer="p"} `+step.want+"\n")
	}
}

func TestHealthSaysWhy(t *testing.T) {
	up := func(stage int) node.Status { return node.Status{Stage: stage, Running: true, Serving: true} }
	down := node.Status{Running: true, Why: "stage 2 has no holder"}
	for i, c := range []struct {
		monitor *Monitor
		code    int
		body    string
	}{
		{watching(map[string]node.Status{"a": up(1)}), 200, "ok\n"},
		{watching(map[string]node.Status{"a": down, "b": up(0)}), 200, "ok\n"},
		{watching(map[string]node.Status{"a": down, "b": up(1), "c": {Why: "stopped"}}), 503, "not serving: stage 2 has no holder\n"},
		{watching(nil), 503, "not serving: no peer is running\n"},
		{New(Config{Health: func(context.Context) error { return errors.New("no\x1b\nentry") }}), 503, "not serving: no entry\n"},
	} {
		if code, body := get(c.monitor, "/healthz"); code != c.code || body != c.body {
			t.Errorf("case %d: %d %q, want %d %q", i, code, body, c.code, c.body)
		}
	}
}
