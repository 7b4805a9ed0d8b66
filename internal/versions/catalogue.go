package versions

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/manifest"
)

// What a tuner may publish. Tuners at several entries can pass these limits together, so peers keep twice as much.
const (
	maxServed = 16
	maxNames  = 256
	// MaxKept bounds the versions that a peer has.
	MaxKept = 2 * maxServed
)

// A Catalogue holds the latest version of each name. It is safe for concurrent use.
type Catalogue struct {
	model *manifest.Manifest

	mu       sync.Mutex
	byName   map[string]Version
	watchers []func()
}

// NewCatalogue returns an empty one.
func NewCatalogue(m *manifest.Manifest) *Catalogue {
	return &Catalogue{model: m, byName: map[string]Version{}}
}

// Watch calls f, which must not block, after each change.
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

// Served returns the versions that are not removed, by name.
func (c *Catalogue) Served() []Version { return slices.DeleteFunc(c.all(), Version.Removed) }

// Names lists what a client may ask for: the base model, and then the versions.
func (c *Catalogue) Names() []string {
	names := []string{c.model.Name}
	for _, v := range c.Served() {
		names = append(names, v.Name)
	}
	return names
}

// Named returns the latest version of a clean name, which may be removed.
func (c *Catalogue) Named(name string) (Version, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, ok := c.byName[name]
	return v, ok
}

// Get returns a version that is served.
func (c *Catalogue) Get(id cid.Cid) (Version, bool) {
	for _, v := range c.Served() {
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
	case before.Removed() && len(c.Served()) >= maxServed:
		return fmt.Errorf("a model serves at most %d versions; take one away with `peernode models --remove NAME`", maxServed)
	case !known && len(c.all()) >= maxNames:
		return fmt.Errorf("a model's versions have had %d names, which is the most; use one of them again", maxNames)
	}
	return nil
}

// admit checks a tuner's proof against the limits, and against what the tuner had seen.
func (c *Catalogue) admit(proof Proof) (Version, error) {
	v, err := proof.verify(c.model)
	before, known := c.Named(v.Name)
	switch {
	case err != nil || before.CID.Equals(v.CID):
		return v, err
	case v.Sequence != before.Sequence+1 || v.Removed() && !known:
		return v, fmt.Errorf("someone else has just changed %q; look with `peernode models`, and run the command again", v.Name)
	case v.Removed():
		return v, nil
	}
	return v, c.CheckRoom(v.Name)
}

// merge takes those of the proofs that are sound and newer. Every order of merging gives the same catalogue.
func (c *Catalogue) merge(proofs []Proof) (changed bool, err error) {
	if len(proofs) > 2*maxNames {
		return false, errors.New("the list of versions is too long")
	}
	for _, proof := range proofs {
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
	served := 0
	for _, other := range c.byName {
		if !other.Removed() {
			served++
		}
	}
	older := cmp.Or(cmp.Compare(v.Sequence, before.Sequence), cmp.Compare(v.CID.KeyString(), before.CID.KeyString())) <= 0
	if older || !known && len(c.byName) >= 2*maxNames || before.Removed() && !v.Removed() && served >= MaxKept {
		return false
	}
	c.byName[v.Name] = v
	return true
}

// list returns the proofs, removals first so that they make room, and a digest that is empty if there are none.
func (c *Catalogue) list() (proofs []Proof, digest []byte) {
	hash := sha256.New()
	for _, v := range c.all() {
		hash.Write(v.CID.Bytes())
		if digest = hash.Sum(nil); v.Removed() {
			proofs = slices.Insert(proofs, 0, v.proof)
		} else {
			proofs = append(proofs, v.proof)
		}
	}
	return proofs, digest
}
