package custody

import (
	"bytes"
	"compress/flate"
	"crypto/ed25519"
	"encoding/base32"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// A line is the prefix, a hyphen, and in base 32 the deflated JSON followed by its CRC-32.
const (
	linePrefix   = "gimbal1"
	maxLineBytes = 16 << 10 // as pasted, and again as inflated
)

// Letters and digits alone, so that no chat program takes part of a line for markup, and no shell a wrapped part for a flag.
var lineEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

var laterPrefix = regexp.MustCompile(`(?i)gimbal[2-9]-`)

type lineJSON struct {
	Publisher peer.ID  `json:"publisher"`
	Invite    string   `json:"invite"` // the signed payload, which deflates better as text
	Signature []byte   `json:"signature"`
	Seed      []byte   `json:"seed"`
	Addrs     []string `json:"addrs,omitempty"`
}

// Line returns the ticket as one word to paste. It holds the secret.
func (t *Ticket) Line() (string, error) {
	return packLine(lineJSON{t.signed.Signer, string(t.signed.Payload), t.signed.Signature, t.seed, t.Addrs})
}

func packLine(content lineJSON) (string, error) {
	var packed bytes.Buffer
	deflate, err := flate.NewWriter(&packed, flate.BestCompression)
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(deflate).Encode(content), deflate.Close()); err != nil {
		return "", err
	}
	summed := binary.BigEndian.AppendUint32(packed.Bytes(), crc32.ChecksumIEEE(packed.Bytes()))
	return linePrefix + "-" + lineEncoding.EncodeToString(summed), nil
}

// ParseTicket reads a pasted line. It ignores letter case, whatever is neither letter nor digit (line breaks, quotes,
// the marks of a quoted mail), and words in front, such as the command. Words behind may be meant as flags, so it refuses them.
func ParseTicket(line string) (*Ticket, error) {
	if len(line) > maxLineBytes {
		return nil, errors.New("that is too long to be an invite; paste only the line that `peernode invite` printed")
	}
	words := strings.FieldsFunc(strings.ToLower(line), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	text := strings.Join(words, "")
	at := strings.LastIndex(text, linePrefix)
	switch {
	case at < 0 && laterPrefix.MatchString(line):
		return nil, errors.New("a later release wrote this invite; upgrade peernode")
	case at < 0:
		return nil, fmt.Errorf("that is not an invite, which starts with %q; paste the whole line that `peernode invite` printed", linePrefix+"-")
	}
	start, end := at+len(linePrefix), 0
	err := errors.New("its checksum does not match")
	for _, word := range words {
		end += len(word)
		packed, whole := unpack(text[start:max(start, end)])
		if !whole {
			continue
		}
		if end < len(text) {
			return nil, errors.New("other words follow the invite; give it alone, with any flags outside its quotes and a prompt after --prompt")
		}
		var ticket *Ticket
		if ticket, err = decodeTicket(packed); err == nil {
			return ticket, nil
		}
	}
	return nil, fmt.Errorf("the invite is cut short or altered (%w); paste the whole line again, in quotes, or ask the publisher for a new one", err)
}

func unpack(encoded string) (packed []byte, whole bool) {
	summed, err := lineEncoding.DecodeString(encoded)
	end := len(summed) - crc32.Size
	if err != nil || end <= 0 || crc32.ChecksumIEEE(summed[:end]) != binary.BigEndian.Uint32(summed[end:]) {
		return nil, false
	}
	return summed[:end], lineEncoding.EncodeToString(summed) == encoded // The decoder overlooks spare bits at the end.
}

func decodeTicket(packed []byte) (t *Ticket, err error) {
	var content lineJSON
	if json.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxLineBytes)).Decode(&content) != nil {
		return nil, errors.New("it is malformed")
	}
	value := signed.Value[Invite]{Signer: content.Publisher, Payload: []byte(content.Invite), Signature: content.Signature}
	t = &Ticket{Addrs: content.Addrs, signed: value, seed: content.Seed}
	if t.Invite, err = value.Open(value.Signer); err != nil {
		return nil, err
	}
	if len(t.seed) == ed25519.SeedSize {
		if _, id, err := t.key(); err == nil && id == t.Invite.ID {
			return t, nil
		}
	}
	return nil, errors.New("its secret does not match")
}
