package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/node/audit"
	"github.com/gimbal/gimbal/routing"
	"github.com/gimbal/gimbal/transform"
)

var (
	errFull  = errors.New("the stage is full")
	errSmall = errors.New("the stage is too small")
)

// A world is a scenario's ring, clock and ledger. It is the sessions' Topology, Host and Account.
type world struct {
	t          *testing.T
	out        strings.Builder
	began, now time.Time
	later      []scheduled
	config     *Config
	entry      settings
	holders    map[peer.ID]settings
	stirred    bool // A holder has fallen quiet or been heard, and the session has not been told.

	// The current answer.
	drivers []*driver
	vote    *Vote // nil on a single route
	meter   *Meter
	length  int
}

type scheduled struct {
	at    time.Time
	words []string
}

func newWorld(t *testing.T) *world {
	began := time.Unix(1<<30, 0)
	w := &world{t: t, began: began, now: began, entry: settings{}, holders: map[peer.ID]settings{}}
	w.config = &Config{
		Router: &Router{Topology: w, Stages: 2, Now: func() time.Time { return w.now }},
		Host:   w, Limits: Limits{InFlight: 8, DecodeTokens: 16, Idle: 10 * time.Minute},
		Started: began.Add(-time.Hour), Random: func() float64 { return 0 },
	}
	return w
}

func (w *world) print(format string, args ...any) {
	fmt.Fprintf(&w.out, "%7.3f  %s\n", w.now.Sub(w.began).Seconds(), fmt.Sprintf(format, args...))
}

// sleep runs the commands that fall due. If it is wakeful, it ends at the first.
func (w *world) sleep(d time.Duration, wakeful bool) {
	until := w.now.Add(d)
	for len(w.later) > 0 && !w.later[0].at.After(until) {
		next := w.later[0]
		w.now, w.later = next.at, w.later[1:]
		w.print("> %s", strings.Join(next.words, " "))
		if w.run(next.words); wakeful {
			return
		}
	}
	w.now = until
}

func names(ids []peer.ID) (all []string) {
	for _, id := range ids {
		all = append(all, string(id))
	}
	return all
}

func stageOf(id peer.ID) int {
	if id == "entry" {
		return 0
	}
	return int(id[0] - '0')
}

func versionNamed(name string) cid.Cid {
	if name == "" {
		return cid.Undef
	}
	return cid.NewCidV1(cid.Raw, append([]byte{0, byte(len(name))}, name...)) // an identity multihash
}

func (w *world) Usable() (routing.Holder, []Holder) {
	all := []Holder{{Holder: routing.Holder{ID: "entry", Speed: 100}}}
	for _, id := range slices.Sorted(maps.Keys(w.holders)) {
		if h := w.holders[id]; id != "entry" && h["gone"] != "true" {
			speed := float64(cmp.Or(w.number(h["speed"]), 100))
			all = append(all, Holder{Holder: routing.Holder{ID: id, Stage: stageOf(id), Speed: speed}, Versions: []cid.Cid{versionNamed(h["version"])}, Quiet: h["quiet"] == "true"})
		}
	}
	var count byte
	for i, from := range all {
		for j, to := range all {
			if to.Stage != (from.Stage+1)%w.config.Router.Stages || w.holders[to.ID]["unlinked"] == string(from.ID) {
				continue
			}
			count++
			id, verified := transform.LinkID{count}, w.holders[to.ID]["unverified"] != "true"
			all[i].Links = append(all[i].Links, routing.Link{ID: id, Side: transform.Out, Neighbour: to.ID, Verified: verified})
			all[j].Links = append(all[j].Links, routing.Link{ID: id, Side: transform.In, Neighbour: from.ID, Verified: verified})
		}
	}
	return all[0].Holder, all[1:]
}

func (w *world) Operators() audit.Operators {
	operators := audit.Operators{}
	for id, h := range w.holders {
		operators[id] = h["operator"]
	}
	return operators
}

func (*world) Room(err error) Room {
	switch {
	case errors.Is(err, errFull):
		return Full
	case errors.Is(err, errSmall):
		return TooSmall
	}
	return Unrelated
}

func (w *world) HurryCanaries() bool { return w.entry["canary"] == "true" }

func (w *world) Halted() error {
	if w.entry["halted"] == "true" {
		return errors.New("the entry's disk is full")
	}
	return nil
}

func (w *world) Failover(f *Fault) { w.print("failover %v; suspects %v", f, names(f.Suspects)) }

func (w *world) Charge(tokens int) (pending bool, err error) {
	switch {
	case w.entry["unpaid"] == "true":
		return true, errors.New("unpaid past the window")
	case w.entry["credit"] != "" && w.meter.Charged+tokens > w.number(w.entry["credit"]):
		return false, errors.New("out of credit")
	}
	return false, nil
}

// ask begins an answer as an entry does: it opens the routes, charges for the prompt, and sends it.
func (w *world) ask(prompt int, s settings) {
	for id := range w.holders {
		w.config.Router.Stages = max(w.config.Router.Stages, stageOf(id)+1)
	}
	request := Request{Need: Need{Version: versionNamed(s["version"])}, NoWait: s["nowait"] == "true"}
	if s["prefix"] != "" {
		request.Prefix = &Prefix{Tokens: w.number(s["prefix"]), Peers: []peer.ID{"entry"}}
		for name := range strings.SplitSeq(s["on"], ",") {
			request.Prefix.Peers = append(request.Prefix.Peers, peer.ID(name))
		}
	}
	routes := max(w.number(s["routes"]), 1)
	w.meter, w.vote, w.drivers = &Meter{Account: w, Routes: routes, Now: w.config.Router.Now}, nil, nil
	if routes == 1 {
		w.drivers = []*driver{{world: w, session: New(w.config, request)}}
	} else {
		w.vote = NewVote(w.config, request, routes, audit.Tolerance{Typical: 0.01, Worst: 0.1})
		for i := range routes {
			w.drivers = append(w.drivers, &driver{world: w, session: w.vote.Session(i), label: fmt.Sprintf("#%d ", i+1)})
		}
	}
	for _, d := range w.drivers {
		d.kept = map[peer.ID]int{"entry": w.number(s["prefix"])}
		for id, h := range w.holders {
			d.kept[id] = max(d.kept[id], w.number(h["cached"]))
		}
		if d.run(false).Err != nil {
			return
		}
	}
	if w.charge(prompt) {
		w.length = 0
		w.put(prompt, 0)
	}
}

func (w *world) charge(tokens int) bool {
	for {
		wait, err := w.meter.Charge(tokens)
		if wait == 0 {
			if err != nil {
				w.print("refused: %v", err)
			}
			return err == nil
		}
		w.print("await a receipt for up to %s", wait)
		w.sleep(wait, true)
	}
}

// put sends known tokens and guesses after them.
func (w *world) put(known, guesses int) {
	frame := tree.Frame{Position: w.length, Tokens: make([]int32, known+guesses), Growth: tree.Growth{Slots: make([]uint8, guesses)}}
	w.confirm(known)
	for _, d := range w.drivers {
		if d.session.Order(frame); w.vote == nil {
			d.run(false)
		}
	}
}

func (w *world) confirm(tokens int) {
	w.length += tokens
	for _, d := range w.drivers {
		d.session.Put(make([]int32, tokens)...)
	}
}

func (w *world) receive() bool {
	if w.vote == nil {
		return w.drivers[0].run(true).Err == nil
	}
	ballots := make([]Ballot, len(w.drivers))
	for i, d := range w.drivers {
		if w.vote.Session(i) != nil {
			ballots[i] = d.run(true)
		}
	}
	tally := w.vote.Count(ballots)
	if tally.Err != nil {
		w.print("vote stops: %v", tally.Err)
	} else {
		w.print("vote gives %v, outvoted %d", tally.State, tally.Outvoted)
	}
	return tally.Err == nil
}

// A driver takes one session's steps in the world.
type driver struct {
	*world
	session  *Session
	label    string
	route    routing.Route
	starts   Starts
	kept     map[peer.ID]int // the tokens in each peer's cache
	inFlight []Frame
}

func (d *driver) run(wantStates bool) Ballot {
	for waiting := false; ; {
		var line string
		var err error
		step := d.session.Next()
		switch step.Action {
		case Stop:
			line = fmt.Sprintf("stop: %v", step.Err)
			if noRoute, ok := errors.AsType[*NoRoute](step.Err); ok {
				cause, _, _ := strings.Cut(noRoute.Error(), ";") // The remedy is package routing's.
				if line = "stop: " + cause; noRoute.UnmetAt >= 0 {
					line = fmt.Sprintf("stop: no holder of stage %d meets the need", noRoute.UnmetAt)
				}
			}
			d.print("%s%s", d.label, line)
			return Ballot{Err: step.Err}
		case Wait:
			if !waiting {
				d.print("%swait", d.label)
			}
			waiting = true
			d.sleep(step.Duration, true)
		case Pause:
			d.sleep(step.Duration, false)
		case Open:
			// A session that waits for room asks again and again, and only the first time is shown.
			if line, err = d.open(step); !waiting || d.Room(err) == Unrelated {
				d.print("%s%s", d.label, line)
				waiting = false
			}
		case Send:
			d.print("%ssend %s%s", d.label, describe(step.Frame), d.tasks(step.Frame))
			d.pass(0, step.Frame)
			d.inFlight = append(d.inFlight, step.Frame)
			d.session.Sent(step.Frame)
		case Receive:
			if !wantStates {
				return Ballot{}
			}
			var state []float32
			if state, err = d.await(step.Duration); state != nil {
				return Ballot{State: state}
			}
		}
		if err != nil {
			d.inFlight = nil
			d.session.Failed(err)
		}
	}
}

func describe(f Frame) string {
	if f.Guesses > 0 {
		return fmt.Sprintf("%d..%d and %d guesses", f.Position, f.end(), f.Guesses)
	}
	return fmt.Sprintf("%d..%d keep %d", f.Position, f.end(), f.Keep)
}

func (d *driver) open(step Step) (line string, err error) {
	d.route, line = step.Route, fmt.Sprintf("open %v", names(step.Route.Holders()))
	var pace time.Duration
	holdings := make([]Holding, len(step.Route))
	for stage, hop := range step.Route {
		h := d.holders[hop.Peer]
		if err = map[string]error{"full": errFull, "small": errSmall, "broken": errors.New("the stage is broken")}[h["refuses"]]; err != nil {
			if stage > 0 {
				err = &Fault{Stage: stage, Suspects: []peer.ID{hop.Peer}, Cause: err}
			}
			return fmt.Sprintf("%s: %s refuses", line, string(hop.Peer)), err
		}
		if stage > 0 {
			pace += TokenTime(float64(cmp.Or(d.number(h["speed"]), 100)))
		}
		d.kept[hop.Peer] = min(d.kept[hop.Peer], step.Resume[stage])
		first, end, _ := strings.Cut(h["gap"], "-")
		holdings[stage] = Holding{Tokens: cmp.Or(d.number(h["claims"]), d.kept[hop.Peer]), Replays: h["replays"] != "false", Resumable: func(position int) int {
			if d.number(first) <= position && position < d.number(end) {
				return d.number(first) - 1
			}
			return position
		}}
	}
	if d.starts = d.session.Opened(holdings, pace); slices.Max(d.starts) > 0 {
		line += fmt.Sprintf(", starting at %v", d.starts)
	}
	return line, nil
}

// tasks says who works on a frame, unless everyone does.
func (d *driver) tasks(f Frame) (line string) {
	if f.Position >= slices.Max(d.starts) {
		return ""
	}
	for stage, hop := range d.route {
		if d.starts.Computes(stage, f.Position) {
			line += fmt.Sprintf(", %s computes", string(hop.Peer))
		} else if d.starts.Sends(stage, f.Position) {
			line += fmt.Sprintf(", %s replays", string(hop.Peer))
		}
	}
	return line
}

// pass takes a frame through a stage, which must be able to do its task.
func (d *driver) pass(stage int, f Frame) {
	id := d.route[stage].Peer
	switch computes := d.starts.Computes(stage, f.Position); {
	case computes && f.Guesses == 0 && f.Position > d.kept[id] && f.Keep < f.Tokens, !computes && (f.end() > d.kept[id] || f.Keep > 0):
		d.t.Errorf("%s has %d tokens, and got %+v", string(id), d.kept[id], f)
	case computes:
		d.kept[id] = f.end()
	case d.starts.Sends(stage, f.Position) && d.holders[id]["replays"] == "false":
		d.t.Errorf("%s cannot replay %+v", string(id), f)
	}
}

// heed tells the session of any news, and waits for a quiet holder until its channel would end.
func (d *driver) heed(id peer.ID) error {
	for end := d.now.Add(4 * time.Second); ; d.sleep(end.Sub(d.now), true) {
		stirred := d.stirred || d.holders[id]["quiet"] == "true"
		if d.stirred = false; stirred && d.session.ShouldMove() {
			return ErrMoved
		}
		if d.holders[id]["quiet"] != "true" {
			return nil
		}
		if !d.now.Before(end) {
			d.holders[id]["gone"] = "true"
			return &Fault{Stage: stageOf(id), Suspects: []peer.ID{id}, Cause: errors.New("the peer went silent")}
		}
	}
}

func (d *driver) await(timeout time.Duration) ([]float32, error) {
	sent, frame, state := d.inFlight[0], d.inFlight[0], 1.0
	d.inFlight = d.inFlight[1:]
	for i, id := range d.route.Holders() {
		h := d.holders[id]
		d.sleep(d.duration(h["delay"]), false)
		if err := d.heed(id); err != nil {
			return nil, err
		}
		factor, err := strconv.ParseFloat(cmp.Or(h["state"], "1"), 32)
		if err != nil {
			d.t.Fatal(err)
		}
		state *= factor
		if left := d.number(h["after"]); left > 0 {
			h["after"] = strconv.Itoa(left - 1)
			d.pass(i+1, sent)
			continue
		}
		if reporter := peer.ID(h["reporter"]); reporter != "" && slices.Contains(d.route.Holders(), reporter) {
			if h["fails"] == "lost" {
				d.world.run([]string{"in", "30ms", "holder", string(id), "gone=true"})
			}
			return nil, &Fault{Stage: stageOf(reporter), Suspects: []peer.ID{reporter, id}, Cause: errors.New("the link failed")}
		}
		switch h["fails"] {
		case "lost":
			h["gone"] = "true"
			return nil, &Fault{Stage: stageOf(id), Suspects: []peer.ID{id}, Cause: errors.New("the connection closed")}
		case "silent":
			d.sleep(timeout, false)
			return nil, ErrSilent
		case "unsent":
			frame.Position++
		case "local":
			return nil, errors.New("the entry's own stage failed")
		}
		d.pass(i+1, sent)
	}
	use, err := d.session.Received(frame)
	if !use {
		d.print("%sback %s, unused", d.label, describe(frame))
		return nil, err
	}
	d.print("%sback %s", d.label, describe(frame))
	return []float32{float32(state)}, nil
}
