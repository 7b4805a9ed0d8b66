package versions

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// What a tuner may publish. Tuners at several entries can pass these limits together, so peers keep twice as much.
const (
	maxStored = 16
	maxNames  = 256
	// MaxKept bounds the versions that a peer has.
	MaxKept = 2 * maxStored
)

// A Catalogue holds what stands of each name. It is safe for concurrent use.
type Catalogue struct {
	model *manifest.Manifest
	// revoked is nil in a client, which takes an entry's word for what is stopped.
	revoked func(custody.Member) bool

	mu        sync.Mutex
	byName    map[string]Version
	key       []byte
	signedKey signed.Value[RecoveryKey]
	heard     condition
	watchers  []func()
}

// News is a catalogue, or part of one, as it travels.
type News struct {
	Proofs []Proof                   `json:"proofs,omitempty"`
	Key    signed.Value[RecoveryKey] `json:"recovery_key,omitzero"`
}

// NewCatalogue returns an empty one, for a client.
func NewCatalogue(m *manifest.Manifest) *Catalogue {
	return &Catalogue{model: m, byName: map[string]Version{}}
}

// Watch calls f after each change, and before a holder makes the next. So f must wait for no peer.
func (c *Catalogue) Watch(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers = append(c.watchers, f)
}

func (c *Catalogue) all() []Version {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.byName), func(a, b Version) int { return cmp.Compare(a.Name, b.Name) })
}

// Stored returns the versions whose pieces are kept, by name. Some may not be served.
func (c *Catalogue) Stored() []Version { return slices.DeleteFunc(c.all(), Version.Removed) }

// Served is Stored without those that have a Fault.
func (c *Catalogue) Served() []Version {
	return slices.DeleteFunc(c.Stored(), func(v Version) bool { return c.Fault(v) != nil })
}

// Named returns what stands of a clean name, which may be removed.
func (c *Catalogue) Named(name string) (Version, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.byName[name]
	return v, ok
}

// Get returns a version that is stored.
func (c *Catalogue) Get(id cid.Cid) (Version, bool) {
	for _, v := range c.Stored() {
		if v.CID.Equals(id) {
			return v, true
		}
	}
	return Version{}, false
}

// CheckRoom says why no version can be published under a clean name.
func (c *Catalogue) CheckRoom(name string) error {
	before, known := c.Named(name)
	switch {
	case before.Removed() && (name == "any" || name == Clean(path.Base(c.model.Name))):
		return fmt.Errorf("clients use %q for the base model; give the version another --name", name)
	case before.Removed() && len(c.Stored()) >= maxStored:
		return fmt.Errorf("a model has at most %d versions; take one of yours away with `peernode models --remove NAME`, or ask the publisher to remove another", maxStored)
	case !known && len(c.all()) >= maxNames:
		return fmt.Errorf("a model's versions have had %d names, which is the most; use one of yours again, or one that the publisher has removed", maxNames)
	}
	return nil
}

// admit has an entry check what a tuner sends against the name's owner, the limits, and what the tuner had seen.
func (c *Catalogue) admit(entry folder.Membership, sender custody.Member, proof Proof, now time.Time) (Version, error) {
	v, err := Proof{Description: proof.Description, Grant: proof.Grant}.verify(c.model)
	before, _ := c.Named(v.Name)
	switch {
	case err != nil:
	case v.Tuner != sender:
		err = errors.New("a tuner publishes under the grant that it has shown")
	case v.statement.Equals(before.statement):
		return before, nil
	case before.CheckOwner(sender) != nil:
		err = before.CheckOwner(sender)
	case v.Sequence != before.Sequence+1 || v.Removed() && !v.Reserved() && !before.Owned():
		err = fmt.Errorf("someone else has just changed %q; look with `peernode models`, and run the command again", v.Name)
	case !v.Removed() || v.Reserved():
		err = c.CheckRoom(v.Name)
	}
	if err != nil {
		return v, err
	}
	return entitle(entry, v, before, now)
}

// adopt gives titles to the proofs that have none, if their tuners could publish them now. An entry that has lost its file meets such
// proofs at holders that stored them before there were titles. Anyone could have made the others, which are left out.
func (c *Catalogue) adopt(entry folder.Membership, proofs []Proof, now time.Time) (vouched []Proof) {
	for _, proof := range proofs[:min(len(proofs), 2*maxNames)] {
		if len(proof.Title.Payload)+len(proof.Ruling.Payload) > 0 {
			vouched = append(vouched, proof)
			continue
		}
		v, err := proof.verify(c.model)
		before, _ := c.Named(v.Name)
		if err != nil || c.revoked(v.Tuner) || before.ruling.Term > 0 || before.CheckOwner(v.Tuner) != nil || v.Sequence <= before.Sequence {
			continue
		}
		if v, err = entitle(entry, v, before, now); err == nil {
			vouched = append(vouched, v.proof)
		}
	}
	return vouched
}

// merge takes what is sound and outranks what is here. Every order of merging gives the same catalogue, once entries have vouched for it.
func (c *Catalogue) merge(news News) (changed bool, err error) {
	if len(news.Proofs) > 2*maxNames {
		return false, errors.New("the list of versions is too long")
	}
	changed, err = c.SetRecoveryKey(news.Key)
	for _, proof := range news.Proofs {
		v, fault := proof.verify(c.model)
		err = cmp.Or(err, fault)
		changed = fault == nil && c.put(v) || changed
	}
	if changed {
		c.mu.Lock()
		watchers := c.watchers
		c.mu.Unlock()
		for _, f := range watchers {
			f()
		}
	}
	return changed, err
}

func (c *Catalogue) put(v Version) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, known := c.byName[v.Name]
	stored := 0
	for _, other := range c.byName {
		if !other.Removed() {
			stored++
		}
	}
	if known && !v.outranks(before) || !known && len(c.byName) >= 2*maxNames || before.Removed() && !v.Removed() && stored >= MaxKept {
		return false
	}
	c.byName[v.Name] = v
	return true
}

// news returns everything, removals first so that they make room.
func (c *Catalogue) news() (news News) {
	for _, v := range c.all() {
		if v.Removed() {
			news.Proofs = slices.Insert(news.Proofs, 0, v.proof)
		} else {
			news.Proofs = append(news.Proofs, v.proof)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	news.Key = c.signedKey
	return news
}

// digest is equal where no merge would change either side.
func (c *Catalogue) digest() []byte {
	text := slices.Clone(c.RecoveryKey())
	for _, v := range c.all() {
		text = fmt.Appendln(text, v.Name, v.statement, v.ruling.Term, v.ruling.Keep, v.vouched(), v.title.Since.UnixNano())
	}
	sum := sha256.Sum256(text)
	return sum[:]
}
