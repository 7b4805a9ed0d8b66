package transform

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"io"
)

// A Link is the state machine of one end of a link. It is not safe for concurrent use.
type Link struct {
	end     End
	rand    io.Reader
	save    func(End) error
	unsaved bool
	attempt *attempt
}

// A Verdict says what a message showed about its sender.
type Verdict int

// The verdicts. The last four come only from an Answer, and never from one that is merely late.
const (
	// Unproven: the message was an Ask, or was late or forged. It changed nothing.
	Unproven Verdict = iota
	// Proven: the sender holds an epoch that this end holds.
	Proven
	// Declined: as Proven, but the rotation was given up.
	Declined
	// Gone: as Proven, but the sender has erased its port.
	Gone
	// Behind: the sender has an older epoch, so it is a backup or a clone.
	Behind
	// Ahead: the sender claims a later epoch, which makes this end the backup or clone.
	Ahead
	// Diverged: the ends have rotated equally often, and have no epoch in common.
	Diverged
)

// A Result is the outcome of one step.
type Result struct {
	Verdict Verdict
	// Reply, unless nil, goes to the other end. Serve every epoch in [Link.End] first.
	Reply *Message
}

// Resume takes over an end that has passed [End.Validate], ports included.
//
// The link calls save before it acts on any change. After nil the End must survive a crash; after
// an error, either it or the one before must. Save must not keep the ports, which will be erased.
func Resume(end End, rand io.Reader, save func(End) error) *Link {
	return &Link{end: end, rand: rand, save: save}
}

// End returns the present state. Its ports belong to the link, which erases them as they are superseded.
func (l *Link) End() End { return l.end }

// Unsaved reports whether the last save failed. Until [Link.Save] succeeds, an old port may be on disk.
func (l *Link) Unsaved() bool { return l.unsaved }

// Save saves the present state again.
func (l *Link) Save() error { return l.store(l.end) }

func (l *Link) store(end End) error {
	err := l.save(end)
	l.unsaved = err != nil
	return err
}

// Ask returns the message that makes the other end prove its epoch.
func (l *Link) Ask() Message {
	return Message{Kind: Ask, Link: l.end.Link, Rotations: l.end.Rotations}
}

// Receive handles a message from the other end. An error comes from save or from the source of
// randomness, never from the message, and the Result holds even then.
func (l *Link) Receive(m Message) (Result, error) {
	if m.Link != l.end.Link {
		return Result{}, nil
	}
	if m.Kind == Ask {
		return Result{Reply: l.answer(m)}, nil
	}
	if m.Kind == Answer {
		return l.judge(m)
	}
	proven, commitErr := l.authenticate(m)
	if !proven || l.end.Erased() {
		return Result{}, nil
	}
	result, err := l.step(m)
	return result, errors.Join(commitErr, err)
}

// authenticate checks a message's proof. The Out end uses an epoch only after committing to it, so
// any message under the prepared epoch tells the In end to follow.
func (l *Link) authenticate(m Message) (bool, error) {
	if l.proves(m, m.Epoch, m.Proof, l.end.Current) {
		return true, nil
	}
	if l.end.Next == nil || !l.proves(m, m.Epoch, m.Proof, *l.end.Next) {
		return false, nil
	}
	if l.end.Erased() {
		return true, nil
	}
	// If this save fails the disk has both epochs, which is safe, so memory need not wait for it.
	l.Abort()
	l.advance(*l.end.Next)
	return true, l.Save()
}

func (l *Link) proves(m Message, named EpochID, proof []byte, own Epoch) bool {
	return named == own.ID && hmac.Equal(proof, m.proof(own.Key, l.end.Side.Opposite()))
}

func (l *Link) successor(next Epoch) End {
	return End{Link: l.end.Link, Side: l.end.Side, Rotations: l.end.Rotations + 1, Current: next}
}

func (l *Link) advance(next Epoch) {
	l.end.Current.Port.Erase()
	l.end = l.successor(next)
}

// sign completes a message from the current epoch.
func (l *Link) sign(m Message) *Message {
	m.Link, m.Epoch, m.Rotations = l.end.Link, l.end.Current.ID, l.end.Rotations
	m.Proof = m.proof(l.end.Current.Key, l.end.Side)
	return &m
}

func (l *Link) answer(ask Message) *Message {
	m := Message{Kind: Answer, Asked: ask.Rotations, Erased: l.end.Erased()}
	if l.end.Next == nil {
		return l.sign(m)
	}
	m.Next = l.end.Next.ID
	signed := l.sign(m)
	signed.NextProof = signed.proof(l.end.Next.Key, l.end.Side)
	return signed
}

// judge compares an Answer with this end. An Answer from the parent of the prepared epoch does not
// discard that epoch: the Answer may be late, and the Out end may have committed since.
func (l *Link) judge(m Message) (Result, error) {
	proven, err := l.authenticate(m)
	lagging := !proven && l.end.Side == Out && l.proves(m, m.Next, m.NextProof, l.end.Current)
	switch {
	case (proven || lagging) && m.Erased:
		return Result{Verdict: Gone}, err
	case lagging && !l.end.Erased():
		return Result{Proven, l.sign(Message{Kind: Keep})}, nil
	case proven || lagging:
		return Result{Verdict: Proven}, err
	case m.Asked != l.end.Rotations:
		return Result{}, nil // this end has rotated since it asked
	case m.Rotations < l.end.Rotations:
		return Result{Verdict: Behind}, nil
	case m.Rotations > l.end.Rotations:
		return Result{Verdict: Ahead}, nil
	}
	return Result{Verdict: Diverged}, nil
}

// Fork copies one of this end's epochs under another ID. The copy is never saved. Once both ends
// have made it and rotated it, its End has nothing in common with this link's, and can be passed on.
func (l *Link) Fork(id LinkID, epoch EpochID) (*Link, error) {
	for _, e := range l.end.Epochs() {
		if e.ID == epoch && e.Port != nil {
			e.Port = e.Port.clone()
			return Resume(End{Link: id, Side: l.end.Side, Current: e}, l.rand, func(End) error { return nil }), nil
		}
	}
	return nil, errors.New("the link does not have that epoch's port")
}

// Erase overwrites the ports in memory and gives up any rotation. It saves nothing. The epoch keys
// stay, so the link can still tell the newest copy of its other end from an older one.
func (l *Link) Erase() {
	l.Abort()
	l.end.Current.Port.Erase()
	l.end.Current.Port = nil
	if next := l.end.Next; next != nil {
		next.Port.Erase()
		l.end.Next = &Epoch{ID: next.ID, Key: next.Key}
	}
}

// Format keeps the link's secrets out of logs.
func (l Link) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "[link %s, redacted]", l.end.Link) }
