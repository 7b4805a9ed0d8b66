package transform

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
)

// A Kind says what a Message is for.
type Kind string

// The messages of a rotation, in order, and then those that resynchronise a link.
const (
	Offer    Kind = "offer"    // Out: rotate Epoch; here is my ephemeral Key
	Accept   Kind = "accept"   // In: here is my ephemeral Key, for your Offered one
	Check    Kind = "check"    // Out: Vectors holds r A and r A T for the Next epoch
	Prepared Kind = "prepared" // In: they agree, and Next is on my disk
	Decline  Kind = "decline"  // In: I will not prepare Next
	Keep     Kind = "keep"     // Out: I have committed to Epoch; erase its parent

	Ask    Kind = "ask"    // either end: which epochs do you hold?
	Answer Kind = "answer" // either end: Epoch, and perhaps Next
)

// A Message passes between the two ends of a link. The channel must be authenticated and
// encrypted, but may lose, repeat, delay and reorder messages.
type Message struct {
	Kind Kind   `json:"kind"`
	Link LinkID `json:"link"`
	// Epoch is the sender's current epoch, whose key makes Proof.
	Epoch EpochID `json:"epoch,omitzero"`
	Next  EpochID `json:"next,omitzero"`
	// Rotations is the sender's count. An Answer repeats the Ask's count in Asked.
	Rotations uint64 `json:"rotations,omitzero"`
	Asked     uint64 `json:"asked,omitzero"`
	// Erased says, in an Answer, that the sender has only the epoch keys left.
	Erased  bool   `json:"erased,omitzero"`
	Key     []byte `json:"key,omitempty"`
	Offered []byte `json:"offered,omitempty"`
	Proof   []byte `json:"proof,omitempty"`
	// NextProof is made with the key of Next, in an Answer.
	NextProof []byte `json:"next_proof,omitempty"`
	// Vectors is binary, and travels beside the JSON.
	Vectors []byte `json:"-"`
}

// proof authenticates the message under an epoch's key. It covers the sender's side, so that a
// copy of one end cannot pass as current by echoing what the other end tells it.
func (m Message) proof(key Secret, sender Side) []byte {
	var counts [17]byte
	binary.LittleEndian.PutUint64(counts[:], m.Rotations)
	binary.LittleEndian.PutUint64(counts[8:], m.Asked)
	if m.Erased {
		counts[16] = 1
	}
	mac := hmac.New(sha256.New, key[:])
	_, _ = mac.Write(transcript("proof", []byte(sender), []byte(m.Kind), m.Link[:], m.Epoch[:], m.Next[:],
		counts[:], m.Key, m.Offered, m.Vectors))
	return mac.Sum(nil)
}

// transcript joins fields so that no two lists of fields give the same bytes.
func transcript(purpose string, fields ...[]byte) []byte {
	b := append(make([]byte, 0, 256), "gimbal/link/1/"+purpose+"\x00"...)
	for _, field := range fields {
		b = binary.LittleEndian.AppendUint32(b, uint32(len(field)))
		b = append(b, field...)
	}
	return b
}
