package e2e

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/node"
)

func warns(s node.Status, words string) bool {
	return slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, words) })
}

// doctor returns the findings, whether or not any is a problem.
func (r *ring) doctor(name string) string {
	p := r.start("doctor", "--dir", name)
	p.wait()
	return regexp.MustCompile(` +`).ReplaceAllString(p.stdout.String(), " ")
}

// moveTo stops a peer, and starts it again on another disk.
func (r *ring) moveTo(disk, name string) string {
	r.kill(name)
	moved := disk + "/" + name
	must(r.t, os.CopyFS(r.path(moved), os.DirFS(r.path(name))))
	r.serve(moved)
	r.waitServing()
	return moved
}

// waitReport waits until `peernode status` says that the peer runs, and why it does not serve.
func (r *ring) waitReport(name, why string) {
	r.t.Helper()
	eventually(r.t, "status says "+why, func() bool {
		s := decode[node.Status](r.t, r.run("status", "--dir", name, "--json"))
		return s.Running && !s.Serving && strings.Contains(s.Why, why)
	})
}

func (r *ring) restartOnAFullDisk(name string, fill func()) {
	r.t.Helper()
	r.kill(name)
	fill()
	r.serve(name)
	eventually(r.t, "it has seen the full disk", func() bool { return strings.Contains(r.peers[name].stderr.String(), "disk is full") })
	r.waitReport(name, "cannot start to serve, since its disk is full")
	wantWords(r.t, r.doctor(name), "PROBLEM peer it is not serving: it is running", "PROBLEM disk it is full")
}

func TestAnEntryOnAFullDiskSaysSoAndGoesOnWhenThereIsRoom(t *testing.T) {
	r := newRing(t)
	fill, free := r.smallDisk("disk", "32m")
	r.found("--stages", "2")
	entry := r.moveTo("disk", "s0")
	r.ask()
	failovers := r.status(entry).Failovers

	fill()
	r.start(question()...).fails("the entry's disk is full")
	r.waitReport(entry, "the entry's disk is full")
	wantWords(t, r.doctor(entry), "PROBLEM peer it is not serving: the entry's disk is full", "PROBLEM disk it is full")
	free()
	r.waitServing()
	if r.ask(); r.status(entry).Failovers != failovers {
		t.Error("the entry took its own trouble for a holder's")
	}

	r.restartOnAFullDisk(entry, fill)
	free()
	r.waitServing()
	r.ask()
}

func TestAHolderOnAFullDiskServesAndWarns(t *testing.T) {
	r := newRing(t)
	fill, free := r.smallDisk("disk", "32m")
	r.found("--stages", "2")
	holder := r.moveTo("disk", "s1")

	eventually(t, "status warns of the full disk", func() bool {
		fill() // A rotation may have freed a block.
		s := decode[node.Status](t, r.run("status", "--dir", holder, "--json"))
		if !s.Running {
			t.Fatalf("status says %q", s.Why)
		}
		return s.Serving && warns(s, "its disk is full")
	})
	if got := r.ask(); got.Failovers > 0 {
		t.Errorf("the answer had %d failovers", got.Failovers)
	}
	wantWords(t, r.doctor(holder), "ok peer it is serving", "PROBLEM disk it is full")
	free()
	r.waitRotations(holder, 1)
	r.until(holder, "stops warning", func(s node.Status) bool { return !warns(s, "disk") })

	r.restartOnAFullDisk(holder, fill)
	free()
	r.waitServing()
	r.ask()
	r.until(holder, "is paid all that the entry has signed", func(s node.Status) bool { return s.Earned > 0 && s.Earned == r.status("s0").Spent })
}

func TestAClientOnAFullDiskIsToldSo(t *testing.T) {
	r := newRing(t)
	fill, free := r.smallDisk("disk", "32m")
	r.found("--stages", "2")
	r.ask("--dir", "disk/client", "--join", r.invite("--client"))
	fill()
	r.start(question("--dir", "disk/client")...).fails("no space left", "free some")
	wantWords(t, r.doctor("disk/client"), "PROBLEM disk it is full")
	free()

	api := r.start("api", "--dir", "disk/client", "--http", "127.0.0.1:0")
	var url string
	eventually(t, "the API listens", func() bool {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(api.stderr.String() + api.stdout.String())
		return url != ""
	})
	want := func(status int, words string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/v1/completions", strings.NewReader(`{"model":"any","prompt":"hi","max_tokens":2}`))
		must(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		defer func() { _ = response.Body.Close() }()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), words) {
			t.Errorf("got %d %s, want %d %q", response.StatusCode, body, status, words)
		}
	}
	want(http.StatusOK, "choices")
	fill()
	want(http.StatusServiceUnavailable, "this client's disk is full")
	free()
	want(http.StatusOK, "choices")
}
