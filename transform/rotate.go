package transform

import (
	"bytes"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// An attempt is one try at a rotation. It is never saved: a crash abandons it.
type attempt struct {
	private *ecdh.PrivateKey // the Out end's, until the Accept
	offered []byte           // the Out end's public key
	key     []byte           // the In end's public key; nil until the keys are exchanged
	seed    Secret           // of T, until the work is handed out
	probe   Secret           // of r, at the Out end
	next    Epoch            // has a port once the work is finished
	working bool
	vectors []byte // the Check, if it reaches the In end before its own work is finished
}

// Start begins a rotation at the Out end, in place of any under way, and returns the Offer.
func (l *Link) Start() (Message, error) {
	if l.end.Side != Out || l.end.Erased() {
		return Message{}, errors.New("only the upstream end of a link with a port starts a rotation")
	}
	l.Abort()
	// A commit that failed may have reached the disk all the same. A new attempt would make the In
	// end discard that epoch, so the disk must first be known to hold the current one.
	if l.unsaved {
		if err := l.Save(); err != nil {
			return Message{}, err
		}
	}
	private, err := l.newKey()
	if err != nil {
		return Message{}, err
	}
	a := &attempt{private: private, offered: private.PublicKey().Bytes()}
	if _, err := io.ReadFull(l.rand, a.probe[:]); err != nil {
		return Message{}, fmt.Errorf("draw a probe: %w", err)
	}
	l.attempt = a
	return *l.sign(Message{Kind: Offer, Key: a.offered}), nil
}

// Rotating reports whether a rotation is under way, short of being prepared.
func (l *Link) Rotating() bool { return l.attempt != nil }

// Abort gives up the rotation under way, if any. It is safe at any time, at either end.
func (l *Link) Abort() {
	if a := l.attempt; a != nil {
		a.next.Port.Erase()
		*a = attempt{}
		l.attempt = nil
	}
}

// step handles a message that is proven to come from the current epoch.
func (l *Link) step(m Message) (Result, error) {
	a := l.attempt
	current := a != nil && a.key != nil && a.next.ID == m.Next
	switch out := l.end.Side == Out; {
	case !out && m.Kind == Offer:
		return l.accept(m)
	case out && m.Kind == Accept && a != nil && a.key == nil && bytes.Equal(m.Offered, a.offered):
		a.key = bytes.Clone(m.Key)
		if l.agree(a, a.private, a.key) != nil {
			l.Abort()
			return Result{Verdict: Declined}, nil
		}
		a.private = nil
	case !out && m.Kind == Check && current:
		a.vectors = bytes.Clone(m.Vectors)
		if a.next.Port != nil {
			return l.prepare()
		}
	case !out && m.Kind == Check && (l.end.Next == nil || l.end.Next.ID != m.Next):
		// A late Offer has displaced that attempt. Saying so spares the Out end a timeout.
		return Result{Proven, l.sign(Message{Kind: Decline, Next: m.Next})}, nil
	case out && m.Kind == Prepared && current && a.next.Port != nil:
		return l.commit()
	case out && m.Kind == Decline && current:
		l.Abort()
		return Result{Verdict: Declined}, nil
	}
	return Result{Verdict: Proven}, nil
}

func (l *Link) accept(offer Message) (Result, error) {
	if l.attempt == nil || !bytes.Equal(l.attempt.offered, offer.Key) {
		l.Abort()
		private, err := l.newKey()
		if err != nil {
			return Result{Verdict: Declined}, err
		}
		a := &attempt{offered: bytes.Clone(offer.Key), key: private.PublicKey().Bytes()}
		if l.agree(a, private, a.offered) != nil {
			return Result{Verdict: Declined}, nil
		}
		l.attempt = a
	}
	return Result{Proven, l.sign(Message{Kind: Accept, Key: l.attempt.key, Offered: l.attempt.offered})}, nil
}

// newKey reads the key itself, because ecdh's GenerateKey ignores its reader.
func (l *Link) newKey() (*ecdh.PrivateKey, error) {
	var scalar Secret
	defer clear(scalar[:])
	if _, err := io.ReadFull(l.rand, scalar[:]); err != nil {
		return nil, fmt.Errorf("draw a key: %w", err)
	}
	return ecdh.X25519().NewPrivateKey(scalar[:])
}

// agree derives the next epoch's ID and key, and the seed of T, from the key exchange.
func (l *Link) agree(a *attempt, private *ecdh.PrivateKey, theirs []byte) error {
	public, err := ecdh.X25519().NewPublicKey(theirs)
	if err != nil {
		return err
	}
	shared, err := private.ECDH(public)
	if err != nil {
		return err
	}
	defer clear(shared)
	parent := l.end.Current
	name := sha256.Sum256(transcript("epoch", l.end.Link[:], parent.ID[:], a.offered, a.key))
	secrets, err := hkdf.Key(sha256.New, shared, parent.Key[:], string(name[:]), len(a.seed)+len(a.next.Key))
	if err != nil {
		return err
	}
	defer clear(secrets)
	copy(a.next.ID[:], name[:])
	copy(a.seed[:], secrets)
	copy(a.next.Key[:], secrets[len(a.seed):])
	return nil
}

// prepare saves the In end's next port beside its current one. That discards an epoch prepared
// earlier, which is safe here and nowhere else: the Out end has answered a key drawn since then,
// so it has given that epoch up.
func (l *Link) prepare() (Result, error) {
	next := l.attempt.next
	prepared := l.end
	prepared.Next = &next
	ok := agrees(l.attempt.vectors, l.end.Current.Port, next.Port)
	var err error
	if ok {
		err = l.store(prepared)
	}
	if !ok || err != nil {
		l.Abort()
		return Result{Declined, l.sign(Message{Kind: Decline, Next: next.ID})}, err
	}
	if l.end.Next != nil {
		l.end.Next.Port.Erase()
	}
	l.end = prepared
	l.conclude()
	return Result{Proven, l.sign(Message{Kind: Prepared, Next: next.ID})}, nil
}

func (l *Link) commit() (Result, error) {
	next := l.attempt.next
	if err := l.store(l.successor(next)); err != nil {
		l.Abort()
		return Result{Verdict: Declined}, err
	}
	l.advance(next)
	l.conclude()
	return Result{Proven, l.sign(Message{Kind: Keep})}, nil
}

// conclude ends an attempt whose port now belongs to the End.
func (l *Link) conclude() {
	l.attempt.next.Port = nil
	l.Abort()
}
