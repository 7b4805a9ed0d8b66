package linkfaults

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// inviteHostile admits a holder that joins like any other, and then misbehaves with what it has.
func (w *world) inviteHostile() {
	m := w.enrol(1 + w.random.IntN(w.stages-1))
	m.hostile = true
	m.name += "!"
	w.boot(m)
	w.every(3*time.Second, func() {
		if p := m.original; p != nil {
			w.counts.Attacks++
			hostileHost{p}.attack()
		}
	})
}

// hostileHost tampers with some of what an honest mesh sends.
type hostileHost struct{ *process }

func (h hostileHost) Send(conn mesh.Conn, msg mesh.Message) {
	w := h.w
	h.sent = append(h.sent, copyMessage(msg))
	if w.chance(0.1) || msg.Kind == mesh.KindHandOver && w.chance(0.5) {
		w.counts.Attacks++
		msg = h.tamper(copyMessage(msg))
	}
	h.process.Send(conn, msg)
}

// CheckCredential lets the hostile mesh fork for anyone, so that only its neighbours stand in the way.
func (h hostileHost) CheckCredential(credential []byte) (peer.ID, int, error) {
	return peer.ID(credential), h.lastSender.Stage, nil
}

func copyMessage(msg mesh.Message) mesh.Message {
	msg.Body = slices.Clone(msg.Body)
	if msg.Step != nil {
		step := *msg.Step
		msg.Step = &step
	}
	return msg
}

func (h hostileHost) tamper(msg mesh.Message) mesh.Message {
	w := h.w
	anyone := pick(w, w.members).ID
	if msg.Kind == mesh.KindHandOver && w.chance(0.6) {
		// A well-formed port that fits nothing. Only a canary can tell.
		made, _ := w.issue(h.member, h.member)
		msg.Body, _ = made.End.Current.Port.AppendBinary(msg.Body[:min(len(msg.Body), len(transform.Secret{}))])
		w.audit.forging()
		return msg
	}
	changes := []func(){
		func() { msg.Body = w.bytes(w.random.IntN(2 * mesh.MaxBody(width, true))) },
		func() { msg.Body = w.bytes(len(msg.Body)) },
		func() { msg.Neighbour, msg.Credential, msg.Exclude = anyone, []byte(anyone), []peer.ID{anyone} },
		func() { msg.Side = pick(w, []transform.Side{"", "sideways", msg.Side.Opposite()}) },
		func() { msg.Nonce = w.bytes(w.random.IntN(20)) },
		func() {
			msg.Pace = mesh.Pace{Wish: time.Duration(w.random.Uint64()), Floor: time.Duration(w.random.Uint64())}
		},
		func() { msg.Kind, msg.Reason = mesh.KindRefuse, pick(w, []mesh.Reason{mesh.ReasonUnknown, "\x1b[2J"}) },
		func() {
			msg.Kind = pick(w, []mesh.Kind{mesh.KindStep, mesh.KindAgree, mesh.KindDeny, mesh.KindHandOver, ""})
		},
	}
	if step := msg.Step; step != nil {
		msg.Link = step.Link
		changes = append(changes,
			func() {
				step.Kind, step.Rotations = transform.Answer, pick(w, []uint64{0, step.Rotations + 9, 1<<64 - 1})
			},
			func() { step.Key = make([]byte, w.random.IntN(40)) },
			func() { step.Erased, step.Proof = true, nil },
			func() { step.Link = h.anyLink() },
		)
	}
	pick(w, changes)()
	return msg
}

// anyLink returns the ID of anybody's link: they are public.
func (h hostileHost) anyLink() transform.LinkID {
	if links := pick(h.w, h.w.members).disk.links(); len(links) > 0 {
		return pick(h.w, links)
	}
	return transform.LinkID{}
}

// attack sends something that no honest mesh would.
func (h hostileHost) attack() {
	w := h.w
	victim := pick(w, w.members)
	if victim != h.member && !h.dialling[victim.ID] && w.chance(0.3) {
		h.dial(victim)
	}
	w.fetchShard(h.member, victim.Stage)
	if len(h.ends) == 0 {
		return
	}
	conn := pick(w, h.ends).id
	msg := mesh.Message{Kind: mesh.KindRequest, Side: pick(w, []transform.Side{transform.In, transform.Out})}
	switch w.random.IntN(4) {
	case 0: // ask anyone for a port, whatever their stage
	case 1: // sponsor anyone, whatever their stage, by making up their request
		w.serial++
		fake := mesh.Conn(w.serial)
		h.lastSender = h.member
		h.do(func() {
			h.mesh.Connected(fake, victim.ID, h.member.Stage)
			h.mesh.Receive(fake, msg)
		})
		w.after(10*time.Second, func() { h.do(func() { h.mesh.Disconnected(fake) }) })
		return
	case 2: // disown a link of others
		msg = mesh.Message{Kind: mesh.KindRefuse, Link: h.anyLink(), Reason: mesh.ReasonUnknown}
	case 3: // replay
		if len(h.sent) > 0 {
			msg = copyMessage(pick(w, h.sent))
		}
	}
	h.process.Send(conn, msg)
}
