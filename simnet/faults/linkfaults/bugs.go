package linkfaults

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A Bug is a mistake that can be planted round the production code, to show that a check can fail.
type Bug struct {
	Name string `json:"name"`
	// Check is the one that is meant to catch it.
	Check       Check  `json:"check"`
	Description string `json:"description"`

	wrap     func(*process, *mesh.Config)
	mayFetch func(custody.Standing, int, time.Time, *custody.Revocations) error
}

// Bugs lists the bugs that Options.Bug can name. Each check has at least one.
func Bugs() []Bug {
	return []Bug{
		{Name: "unsaved-prepare", Check: Boundary, Description: "the downstream end acknowledges a port that it has not saved",
			wrap: onSave(func(s mesh.Store, r mesh.Record) error {
				r.End.Next = nil
				return s.Save(r)
			})},
		{Name: "hasty-expiry", Check: Boundary, Description: "links expire without a whole expiry period's evidence",
			wrap: func(_ *process, c *mesh.Config) { c.LinkExpiry = time.Millisecond }},
		{Name: "one-link", Check: Replace, Description: "a holder that has a link on a side never asks for another",
			wrap: onSend(func(_ *process, conn mesh.Conn, msg mesh.Message) (mesh.Conn, mesh.Message) {
				if msg.Kind == mesh.KindRequest && len(msg.Exclude) > 0 {
					conn = 0
				}
				return conn, msg
			})},
		{Name: "misdelivered-port", Check: Custody, Description: "a sponsor hands its half of a fork to the neighbour",
			wrap: onSend(misdeliver)},
		{Name: "unchecked-stage", Check: Custody, Description: "a neighbour forks a link for a recipient of any stage",
			wrap: func(p *process, c *mesh.Config) { c.Host = credulousHost{c.Host, p} }},
		{Name: "any-shard", Check: Shard, Description: "any holder with a lease may fetch any shard",
			mayFetch: func(s custody.Standing, _ int, now time.Time, revoked *custody.Revocations) error {
				return s.MayFetchShard(s.Stage, now, revoked)
			}},
		{Name: "kept-port", Check: Erased, Description: "the store ignores the record that erases a link's port",
			wrap: onSave(func(s mesh.Store, r mesh.Record) error {
				if r.End.Erased() {
					return nil
				}
				return s.Save(r)
			})},
		{Name: "no-expiry", Check: Erased, Description: "silent links never expire",
			wrap: func(_ *process, c *mesh.Config) { c.LinkExpiry = 24 * time.Hour }},
		{Name: "miscounted-epoch", Check: Clone, Description: "a peer understates its rotations when asked",
			wrap: onSend(func(_ *process, conn mesh.Conn, msg mesh.Message) (mesh.Conn, mesh.Message) {
				if msg.Step != nil && msg.Step.Kind == transform.Answer {
					msg.Step.Rotations /= 2
				}
				return conn, msg
			})},
		{Name: "nameless-run", Check: Copies, Description: "neighbours know a peer by its key alone, so each copy of a folder rotates the links that it can",
			wrap: func(_ *process, c *mesh.Config) { c.Run = "any" }},
		{Name: "transposed-port", Check: Answered, Description: "the driver serves its incoming ports transposed",
			wrap: func(p *process, c *mesh.Config) { c.Host = transposingHost{c.Host, p} }},
	}
}

func (w *world) plant(name string) error {
	var names []string
	for _, bug := range Bugs() {
		if bug.Name == name {
			w.bug = bug
			return nil
		}
		names = append(names, bug.Name)
	}
	return fmt.Errorf("there is no bug named %q; the choices are %v", name, names)
}

func misdeliver(p *process, conn mesh.Conn, msg mesh.Message) (mesh.Conn, mesh.Message) {
	i := slices.IndexFunc(p.ends, func(e *streamEnd) bool { return e.far.owner.member.ID == msg.Neighbour })
	if msg.Kind == mesh.KindHandOver && i >= 0 {
		conn = p.ends[i].id
	}
	return conn, msg
}

type savingStore struct {
	mesh.Store
	save func(mesh.Store, mesh.Record) error
}

func (s savingStore) Save(r mesh.Record) error { return s.save(s.Store, r) }

func onSave(save func(mesh.Store, mesh.Record) error) func(*process, *mesh.Config) {
	return func(_ *process, c *mesh.Config) { c.Store = savingStore{c.Store, save} }
}

type sendFilter func(*process, mesh.Conn, mesh.Message) (mesh.Conn, mesh.Message)

type sendingHost struct {
	mesh.Host
	p      *process
	filter sendFilter
}

func (h sendingHost) Send(conn mesh.Conn, msg mesh.Message) { h.Host.Send(h.filter(h.p, conn, msg)) }

func onSend(filter sendFilter) func(*process, *mesh.Config) {
	return func(p *process, c *mesh.Config) { c.Host = sendingHost{c.Host, p, filter} }
}

// credulousHost takes a relayed grant to name the stage of whoever relayed it.
type credulousHost struct {
	mesh.Host
	p *process
}

func (h credulousHost) CheckCredential(credential []byte) (peer.ID, int, error) {
	id, _, err := h.Host.CheckCredential(credential)
	return id, h.p.lastSender.Stage, err
}

type transposingHost struct {
	mesh.Host
	p *process
}

func (h transposingHost) Serve(link transform.LinkID, side transform.Side, neighbour peer.ID, epoch transform.EpochID, port *transform.Port) {
	h.Host.Serve(link, side, neighbour, epoch, port)
	if i := h.p.serves(link, epoch); i >= 0 && side == transform.In {
		h.p.served[link][i].matrix = transpose(port.Matrix())
	}
}
