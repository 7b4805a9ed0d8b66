package web

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
)

type demo struct {
	swarm  *swarm.Swarm
	client *client.Client
	// everyone is the peers as the demo began. One that is started again is another Peer with the same name.
	everyone []*swarm.Peer

	training func() *Training

	switching sync.Mutex
	stealing  chan struct{}
}

// ForDemo shows a whole swarm, and lets the page stop its peers and copy their folders as a thief would. The caller serves /v1/.
// training returns nil unless the demo trains its model.
func ForDemo(s *swarm.Swarm, c *client.Client, training func() *Training) http.Handler {
	d := &demo{swarm: s, client: c, everyone: s.Peers(), training: training, stealing: make(chan struct{}, 1)}
	site := newSite(d.describe, d.accounts)
	site.HandleFunc("POST /ui/v1/demo/peers/{name}/stop", d.switchPeer(false))
	site.HandleFunc("POST /ui/v1/demo/peers/{name}/start", d.switchPeer(true))
	site.HandleFunc("POST /ui/v1/demo/rotate", d.rotate)
	site.HandleFunc("POST /ui/v1/demo/refresh", d.refresh)
	site.HandleFunc("POST /ui/v1/demo/steal", d.steal)
	return site
}

func (d *demo) running() (running []observed) {
	for _, p := range d.everyone {
		if now := d.swarm.Peer(p.Name); now != nil {
			running = append(running, observe(now.Node, p.Name))
		}
	}
	return running
}

func (d *demo) describe() state {
	running := d.running()
	var stopped []ringPeer
	for _, p := range d.everyone {
		if !slices.ContainsFunc(running, func(o observed) bool { return o.name == p.Name }) {
			stopped = append(stopped, ringPeer{ID: p.ID, Name: p.Name, Stage: p.Stage, State: "stopped", Local: true})
		}
	}
	m := d.swarm.Manifest
	return state{Mode: "demo", Model: describeModel(m), Ring: describeRing(m, running, stopped), Training: d.training(), Temperature: d.client.Codec.Sampling().Temperature}
}

func (d *demo) accounts() (accounts, error) {
	names := map[string]string{}
	for _, p := range d.swarm.Peers() {
		if p.Stage == 0 {
			maps.Copy(names, holderNames(p.Status()))
		}
	}
	for _, p := range d.everyone {
		names[p.ID] = p.Name
	}
	contributions, err := d.swarm.Contributions(d.everyone)
	return listContributions(contributions, names), err
}

// switchPeer succeeds if the peer is already as asked, so a double click is harmless.
func (d *demo) switchPeer(on bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if !slices.ContainsFunc(d.everyone, func(p *swarm.Peer) bool { return p.Name == name }) {
			writeError(w, http.StatusNotFound, fmt.Errorf("this demo has no peer named %q", name))
			return
		}
		d.switching.Lock()
		defer d.switching.Unlock()
		var err error
		switch running := d.swarm.Peer(name) != nil; {
		case on && !running:
			_, err = d.swarm.Run(r.Context(), name, "")
		case !on && running:
			err = d.swarm.Stop(name)
		}
		if err != nil {
			writeError(w, http.StatusInternalServerError, err)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}
}

func (d *demo) rotate(w http.ResponseWriter, _ *http.Request) {
	for _, p := range d.swarm.Peers() {
		hurry(p)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (d *demo) refresh(w http.ResponseWriter, _ *http.Request) {
	d.hurryRefreshes()
	w.WriteHeader(http.StatusNoContent)
}

// hurryRefreshes asks one entry, since each would begin a refresh of its own.
func (d *demo) hurryRefreshes() {
	for _, o := range d.running() {
		if o.entry != nil && o.status.Serving {
			o.entry.HurryRefreshes()
			return
		}
	}
}

func hurry(p *swarm.Peer) {
	if links := p.Links(); links != nil {
		links.Hurry()
	}
}
