package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-cid"
	"golang.org/x/sync/errgroup"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/net/join"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// Where there are several models, a list waits this long for each, so that one whose ring is down does not hide the others.
const listPatience = 5 * time.Second

// Joined is every model that some client folders have joined, including any that another process joins meanwhile.
// It opens each when it is first asked for, and is safe for concurrent use.
type Joined struct {
	dirs []folder.Dir

	mu     sync.Mutex
	config Config
	// models has the default first.
	models []*Model
}

// A Model is one of them.
type Model struct {
	CID cid.Cid

	// name is the one that it was published with, followed by @ and the end of the CID if an earlier model has that name.
	// It always chooses this model. latest is the name in the revision in force, and founded that in the first.
	name    string
	latest  atomic.Pointer[string]
	founded string
	dir     folder.Dir
	joined  *Joined
	opening sync.Mutex
	client  *Client
}

// OpenJoined takes config.Dir and any more folders. The default model is the invite's, or else the first that was joined.
// config.Peers are for the first model that is opened.
func OpenJoined(ctx context.Context, config Config, more ...string) (*Joined, error) {
	j := &Joined{config: config}
	j.config.Invite = ""
	for _, dir := range append([]string{config.Dir}, more...) {
		j.dirs = append(j.dirs, folder.Dir(dir))
		if config.Invite != "" && join.FolderFor(folder.Dir(dir), config.Invite).Has(folder.Grant) {
			config.Dir = dir
		}
	}
	for _, dir := range j.dirs[1:] {
		if _, err := dir.Membership(); err != nil {
			return nil, err
		}
	}
	if _, err := j.dirs[0].Manifest(); err == nil && config.Invite == "" {
		return j, nil
	}
	c, err := Open(ctx, config) // It joins, mends the folder, or says what is wrong with it.
	if err != nil {
		return nil, err
	}
	j.config.Peers = nil
	j.Models()
	at := slices.IndexFunc(j.models, func(m *Model) bool { return m.CID.Equals(c.Manifest.CID) })
	if at < 0 {
		return nil, errors.Join(c.Dir.Missing(folder.Manifest), c.Close())
	}
	first := j.models[at]
	first.client, j.models = c, slices.Insert(slices.Delete(j.models, at, at+1), 0, first)
	return j, nil
}

// Only is a Joined of one open client, which the caller goes on owning.
func Only(c *Client) *Joined {
	j := &Joined{}
	j.models = []*Model{{name: c.Manifest.Name, founded: c.Manifest.Name, CID: c.Manifest.CID, joined: j, client: c}}
	return j
}

// Models lists them, the default first.
func (j *Joined) Models() []*Model {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, root := range j.dirs {
		for _, dir := range root.Models() {
			if !slices.ContainsFunc(j.models, func(m *Model) bool { return m.dir == dir }) {
				j.add(dir)
			}
		}
	}
	if len(j.models) == 0 { // Its manifest has just been lost, which opening it mends or reports.
		return []*Model{{dir: j.dirs[0], joined: j}}
	}
	return slices.Clone(j.models)
}

func (j *Joined) add(dir folder.Dir) {
	m, err := dir.Manifest()
	if err != nil || slices.ContainsFunc(j.models, func(other *Model) bool { return other.CID.Equals(m.CID) }) {
		return
	}
	model := &Model{name: m.Name, founded: m.Name, CID: m.CID, dir: dir, joined: j}
	model.latest.Store(&revisions.InForce(dir, m).Manifest.Name)
	name := versions.Clean(m.Name)
	if len(j.models) > 0 && name == anyModel || find(j.models, name) != nil {
		model.name += "@" + folder.ShortCID(m.CID)
	}
	j.models = append(j.models, model)
}

// IsFurther reports whether its folder had joined another model first.
func (m *Model) IsFurther() bool { return m.dir.IsFurther() }

// Open returns the model's client for the revision in force. Joined.Close closes it.
func (m *Model) Open(ctx context.Context) (*Client, error) {
	c, err := m.Load(ctx)
	if err != nil {
		return nil, err
	}
	c = c.Current(ctx)
	m.latest.Store(&c.Manifest.Name)
	return c, nil
}

// Load is Open without asking an entry which revision is in force.
func (m *Model) Load(ctx context.Context) (_ *Client, err error) {
	m.opening.Lock()
	defer m.opening.Unlock()
	if m.client == nil {
		m.joined.mu.Lock()
		config := m.joined.config
		m.joined.config.Peers = nil
		m.joined.mu.Unlock()
		config.Dir = string(m.dir)
		m.client, err = Open(ctx, config)
	}
	return m.client, err
}

// Explain adds the other models' names to an error which says that a name is unknown.
func (j *Joined) Explain(err error) error {
	models := j.Models()
	if !errors.Is(err, ErrUnknownModel) || len(models) == 1 {
		return err
	}
	var names []string
	for _, m := range models {
		names = append(names, m.nameAmong(models))
	}
	return fmt.Errorf("%w. The models joined here are %s; name a version of one as MODEL:VERSION", err, strings.Join(names, ", "))
}

// A Listing is what a model's ring serves, or why that is not known.
type Listing struct {
	*Model
	Client    *Client
	Catalogue *versions.Catalogue
	Err       error
}

// List asks every model's ring at once. It fails only if none answers.
func (j *Joined) List(ctx context.Context) ([]Listing, error) {
	models := j.Models()
	listings := make([]Listing, len(models))
	_, listings[0].Err = models[0].Load(ctx) // It comes first, since config.Peers are for it.
	if len(models) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, listPatience, fmt.Errorf("no entry answered within %s", listPatience))
		defer cancel()
	}
	var asking sync.WaitGroup
	for i, m := range models {
		l := &listings[i]
		l.Model = m
		asking.Go(func() {
			if l.Err == nil {
				l.Client, l.Err = m.Open(ctx)
			}
			if l.Err == nil {
				l.Catalogue, l.Err = l.Client.Versions(ctx)
			}
			if errors.Is(l.Err, context.DeadlineExceeded) {
				l.Err = cmp.Or(context.Cause(ctx), l.Err)
			}
		})
	}
	asking.Wait()
	if !slices.ContainsFunc(listings, func(l Listing) bool { return l.Err == nil }) {
		return nil, listings[0].Err
	}
	return listings, nil
}

// Reachable says why the default model cannot be asked, unless some model can.
func (j *Joined) Reachable(ctx context.Context) (first error) {
	for _, m := range j.Models() {
		c, err := m.Load(ctx)
		if err == nil {
			err = c.Reachable(ctx)
		}
		if err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// Close closes the clients that have been opened.
func (j *Joined) Close() error {
	var closing errgroup.Group
	for _, m := range j.Models() {
		closing.Go(func() error {
			m.opening.Lock()
			defer m.opening.Unlock()
			if m.client == nil {
				return nil
			}
			return m.client.Close()
		})
	}
	return closing.Wait()
}
