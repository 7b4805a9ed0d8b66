package portstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Each file is a header line that ends in its version, a body, and the SHA-256 of both.
const (
	linkHeader = "gimbal-link 1\n"
	portHeader = "gimbal-port 1\n"

	portPrefix  = len(transform.LinkID{}) + len(transform.EpochID{}) + 4
	maxLinkSize = 16 << 10
	maxPortSize = 4*transform.MaxWidth*transform.MaxWidth + 1<<10
)

// linkFile is the JSON body of a link file.
type linkFile struct {
	Link      transform.LinkID `json:"link"`
	Side      transform.Side   `json:"side"`
	Neighbour peer.ID          `json:"neighbour"`
	Rotations uint64           `json:"rotations"`
	Epochs    []epochEntry     `json:"epochs"` // the current one, then any prepared one
	Erased    bool             `json:"erased,omitzero"`
	Verified  bool             `json:"verified,omitzero"`
	Shown     bool             `json:"shown,omitzero"`
	Rotated   time.Time        `json:"rotated,omitzero"`
	Steady    time.Time        `json:"steady,omitzero"`
}

type epochEntry struct {
	ID  transform.EpochID `json:"id"`
	Key []byte            `json:"token"`
}

func seal(b []byte) []byte {
	sum := sha256.Sum256(b)
	return append(b, sum[:]...)
}

func unseal(data []byte, header string) ([]byte, error) {
	content := data[:max(len(data)-sha256.Size, 0)]
	if sum := sha256.Sum256(content); !bytes.Equal(sum[:], data[len(content):]) {
		return nil, errors.New("it is cut short or altered")
	}
	body, ok := bytes.CutPrefix(content, []byte(header))
	if !ok {
		return nil, errors.New("it is in a format that this version does not know; try a newer peernode")
	}
	return body, nil
}

func encodeLink(r mesh.Record) ([]byte, error) {
	file := linkFile{
		Link: r.End.Link, Side: r.End.Side, Neighbour: r.Neighbour, Rotations: r.End.Rotations, Erased: r.End.Erased(),
		Verified: r.Verified, Shown: r.Shown, Rotated: r.Rotated.UTC(), Steady: r.Steady.UTC(),
	}
	for _, epoch := range r.End.Epochs() {
		file.Epochs = append(file.Epochs, epochEntry{epoch.ID, epoch.Key[:]})
	}
	body, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	return seal(slices.Concat([]byte(linkHeader), body, []byte("\n"))), nil
}

// decodeLink returns a record without its ports, and whether it should have any.
func decodeLink(data []byte) (r mesh.Record, hasPorts bool, err error) {
	body, err := unseal(data, linkHeader)
	if err != nil {
		return r, false, err
	}
	var file linkFile
	if err := json.Unmarshal(body, &file); err != nil {
		return r, false, fmt.Errorf("its JSON is invalid: %w", err)
	}
	var epochs []transform.Epoch
	for _, entry := range file.Epochs {
		if len(entry.Key) != len(transform.Secret{}) {
			return r, false, errors.New("an epoch key has the wrong length")
		}
		epochs = append(epochs, transform.Epoch{ID: entry.ID, Key: transform.Secret(entry.Key)})
	}
	if len(epochs) < 1 || len(epochs) > 2 || file.Neighbour == "" {
		return r, false, errors.New("it must name a neighbour, and one epoch or two")
	}
	r = mesh.Record{
		End:       transform.End{Link: file.Link, Side: file.Side, Rotations: file.Rotations, Current: epochs[0]},
		Neighbour: file.Neighbour, Verified: file.Verified, Shown: file.Shown, Rotated: file.Rotated, Steady: file.Steady,
	}
	if len(epochs) == 2 {
		r.End.Next = &epochs[1]
	}
	return r, !file.Erased, r.End.Validate(0)
}

func encodePort(link transform.LinkID, epoch transform.Epoch) []byte {
	width := epoch.Port.Width()
	b := make([]byte, 0, len(portHeader)+portPrefix+4*width*width+sha256.Size)
	b = append(append(append(b, portHeader...), link[:]...), epoch.ID[:]...)
	b = binary.LittleEndian.AppendUint32(b, uint32(width))
	b, _ = epoch.Port.AppendBinary(b) // never fails
	return seal(b)
}

func decodePort(data []byte, link transform.LinkID, epoch transform.EpochID) (*transform.Port, error) {
	body, err := unseal(data, portHeader)
	if err != nil {
		return nil, err
	}
	if len(body) < portPrefix || !bytes.HasPrefix(body, slices.Concat(link[:], epoch[:])) {
		return nil, errors.New("it belongs to another link or epoch")
	}
	return transform.ParsePort(int(binary.LittleEndian.Uint32(body[portPrefix-4:])), body[portPrefix:])
}
