package book

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/ledger/record"
)

var errWrongPeer = errors.New("the statement is another peer's")

// Request is a payer's half of an exchange.
type Request struct {
	Payer   record.Statement `json:"payer"`
	Receipt *record.Receipt  `json:"receipt,omitempty"` // the newest, if any
}

// Reply is the payee's half.
type Reply struct {
	Payee  record.Statement `json:"payee"`
	Held   *record.Receipt  `json:"held,omitempty"` // the receipt on its disk: the acknowledgement
	Bill   record.Count     `json:"bill"`           // its own count
	Credit uint64           `json:"credit"`         // the most that the payer may spend there, in all
	// Surcharged is what all entries have taken from a client's credit with no receipt.
	Surcharged uint64 `json:"surcharged,omitempty"`
}

// CheckedRequest is a request whose signatures hold.
type CheckedRequest struct{ request Request }

// CheckedReply is a reply whose signatures hold.
type CheckedReply struct{ reply Reply }

// CheckRequest verifies a request from an authenticated peer. It is the slow part of accepting one,
// and may run concurrently with any other method.
func (b *Book) CheckRequest(from peer.ID, r Request) (CheckedRequest, error) {
	return CheckedRequest{r}, b.check(from, &r.Payer, r.Receipt, &r.Payer, &b.config.Signer.Statement)
}

// CheckReply is CheckRequest for a reply.
func (b *Book) CheckReply(from peer.ID, r Reply) (CheckedReply, error) {
	return CheckedReply{r}, b.check(from, &r.Payee, r.Held, &b.config.Signer.Statement, &r.Payee)
}

func (b *Book) check(from peer.ID, sender *record.Statement, r *record.Receipt, payer, payee *record.Statement) error {
	if sender.Peer != from {
		return errWrongPeer
	}
	if err := b.config.Verifier.Statement(sender); err != nil || r == nil {
		return err
	}
	return b.config.Verifier.Receipt(r, payer, payee)
}
