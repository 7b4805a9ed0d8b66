package versions

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/printable"
)

// ErrStopped is why a revoked tuner's version is not served.
var ErrStopped = errors.New("its tuner has been revoked")

// ErrOtherWeights is why a version is not served after an update.
var ErrOtherWeights = errors.New("it was tuned on weights that an update has replaced; tune it again with --replace, or have the publisher roll the update back")

// A condition is an entry's word on which of the stored versions it does not serve.
type condition struct {
	Stopped []cid.Cid `json:"stopped,omitempty"`
	// Faults says, by a version's CID, why there is no route for it. It comes only with a survey.
	Faults map[string]string `json:"faults,omitempty"`
}

// Stopped returns an ErrStopped if v's tuner is revoked and the publisher has not kept it. Its pieces stay, so that the publisher still can.
func (c *Catalogue) Stopped(v Version) error {
	if v.Removed() || v.Kept() || !slices.Contains(c.lastHeard().Stopped, v.CID) && (c.revoked == nil || !c.revoked(v.Tuner)) {
		return nil
	}
	return fmt.Errorf("%w; the publisher can serve it again with `peernode models --dir OUT/publisher --keep %s`, or free the name with --remove", ErrStopped, v.Name)
}

// Fault says why a stored version is not served: it is stopped, or the last survey found no route for it.
func (c *Catalogue) Fault(v Version) error {
	err := c.Stopped(v)
	if fault := c.lastHeard().Faults[v.CID.String()]; err == nil && fault != "" {
		err = errors.New(printable.Line(fault))
	}
	return err
}

// SetFault gives every version a fault, where there is no entry to survey.
func (c *Catalogue) SetFault(fault string) {
	faults := map[string]string{}
	for _, v := range c.Stored() {
		faults[v.CID.String()] = fault
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard.Faults = faults
}

func (c *Catalogue) lastHeard() condition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heard
}
