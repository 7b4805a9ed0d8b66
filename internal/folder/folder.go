// Package folder is a peer's, a client's or a publisher's data folder: its files, its format version and its lock.
package folder

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/backoff"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/signed"
	"github.com/gimbal/gimbal/internal/text"
)

// version covers the names and formats of everything in a folder.
const version = 1

// A Name is a file or a directory in a folder. docs/operating.md says what each holds.
type Name string

// The contents of a folder.
const (
	identityFile Name = "identity.json"
	lockFile     Name = "lock"

	Manifest    Name = "manifest.json"
	Grant       Name = "grant.json"
	Text        Name = "text.json"
	Shard       Name = "shard.gguf"
	Draft       Name = "draft.part"
	Links       Name = "links"
	Peers       Name = "peers.json"
	Neighbours  Name = "neighbours.json"
	Revocations Name = "revocations.json"
	Bindings    Name = "bindings"
	Tokens      Name = "tokens"
	Isolated    Name = "isolated.json"
	Versions    Name = "versions.json"
	Pieces      Name = "pieces"
	Runs        Name = "runs.json"
	Tuning      Name = "tuning.json"
	Book        Name = "book.json"
	Status      Name = "status.json"
)

// A Dir is the path of a data folder. Its methods take no lock: every file is replaced atomically.
type Dir string

// Path returns where a file is.
func (d Dir) Path(name Name) string { return filepath.Join(string(d), string(name)) }

// Has reports whether a file exists.
func (d Dir) Has(name Name) bool {
	_, err := os.Stat(d.Path(name))
	return err == nil
}

// Read decodes a JSON file. If there is none, the error is fs.ErrNotExist.
func (d Dir) Read(name Name, value any) error {
	data, err := os.ReadFile(d.Path(name))
	if err != nil {
		return err
	}
	if err := Decode(data, value); err != nil {
		return d.Damaged(name, err)
	}
	return nil
}

// Decode reads JSON that an editor may have saved with a byte order mark.
func Decode(data []byte, value any) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

// ReadIfPresent is Read for a file that need not exist.
func (d Dir) ReadIfPresent(name Name, value any) error {
	if err := d.Read(name, value); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Damaged is the error for a file that cannot be used, with what to do about it.
func (d Dir) Damaged(name Name, cause error) error {
	advice := "restore it from a backup, or delete it"
	switch name {
	case Manifest:
		advice = "copy it from any other folder of this model, or run the command again with --join and your invite"
	case Grant:
		advice = "run the command again with --join and your invite, or a new one for the same stage"
	case Peers, Neighbours, Revocations, Status, Text, Versions:
		advice = "delete it, and it will be made again"
	case identityFile, Book:
		advice = "restore it from a backup, or start afresh in a new --dir"
	}
	return fmt.Errorf("%s is damaged (%w); %s", d.Path(name), cause, advice)
}

// Write replaces a JSON file.
func (d Dir) Write(name Name, value any) error { return atomicfile.WriteJSON(d.Path(name), value) }

type identity struct {
	Version int    `json:"version"`
	Key     []byte `json:"key"`
}

// Key returns the folder's private key and its peer ID.
func (d Dir) Key() (crypto.PrivKey, peer.ID, error) {
	var stored identity
	if err := d.Read(identityFile, &stored); errors.Is(err, fs.ErrNotExist) {
		return nil, "", d.notJoined()
	} else if err != nil {
		return nil, "", err
	}
	if stored.Version > version {
		return nil, "", fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", d, stored.Version, version)
	}
	key, err := crypto.UnmarshalPrivateKey(stored.Key)
	if err != nil {
		return nil, "", d.Damaged(identityFile, err)
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

func (d Dir) notJoined() error {
	if Dir(filepath.Join(string(d), "publisher")).Has(Book) {
		return fmt.Errorf("%s holds several data folders; give --dir one of them, such as %s", d, filepath.Join(string(d), "stage-0"))
	}
	state := "has not joined a model"
	if _, err := os.Stat(string(d)); err != nil {
		state = "does not exist"
	}
	return fmt.Errorf("%s %s; pass --join INVITE, or give --dir a folder that `peernode publish` wrote", d, state)
}

// Manifest returns the folder's model.
func (d Dir) Manifest() (*manifest.Manifest, error) {
	var value signed.Value[manifest.Description]
	if err := d.Read(Manifest, &value); errors.Is(err, fs.ErrNotExist) {
		return nil, d.notJoined()
	} else if err != nil {
		return nil, err
	}
	m, err := manifest.Verify(value)
	if err != nil {
		return nil, d.Damaged(Manifest, err)
	}
	return m, nil
}

// Codec returns the folder's tokenizer and chat template.
func (d Dir) Codec() (*text.Codec, error) {
	data, err := os.ReadFile(d.Path(Text))
	if err != nil {
		return nil, err
	}
	return text.Load(data)
}

// Membership is who a folder's owner is in which model.
type Membership struct {
	custody.Member
	Key      crypto.PrivKey
	Manifest *manifest.Manifest
	Grant    custody.Grant
}

// Membership reads and checks the key, the manifest and the grant.
func (d Dir) Membership() (Membership, error) {
	key, id, err := d.Key()
	if err != nil {
		return Membership{}, err
	}
	if d.Has(Book) {
		return Membership{}, fmt.Errorf("%s is the publisher's folder, for `invite`, `revoke` and `recover`; give --dir a stage's folder, or a new one with --join", d)
	}
	self := Membership{Key: key}
	if self.Manifest, err = d.Manifest(); err != nil {
		return self, err
	}
	if err := d.Read(Grant, &self.Grant); errors.Is(err, fs.ErrNotExist) {
		return self, d.notJoined()
	} else if err != nil {
		return self, err
	}
	if self.Member, err = self.Grant.Verify(self.Manifest); err != nil {
		return self, d.Damaged(Grant, err)
	}
	if self.ID != id {
		return self, d.Damaged(Grant, errors.New("it is another key's"))
	}
	return self, nil
}

// Lock takes the folder for this process, waiting at most patience for another to let go. The lock ends with the process.
func (d Dir) Lock(ctx context.Context, patience time.Duration) (unlock func() error, err error) {
	if _, _, err := d.Key(); err != nil {
		return nil, err
	}
	return d.lock(ctx, patience)
}

// Create is Lock for a folder that may be new, and gives such a folder its key.
func (d Dir) Create(ctx context.Context, patience time.Duration) (unlock func() error, err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the folder %s (%w); choose another", d, err)
	}
	if unlock, err = d.lock(ctx, patience); err != nil || d.Has(identityFile) {
		return unlock, err
	}
	if err := d.newKey(); err != nil {
		return nil, errors.Join(err, unlock())
	}
	return unlock, nil
}

func (d Dir) newKey() error {
	key, _, err := crypto.GenerateEd25519Key(rand.Reader)
	if err != nil {
		return err
	}
	encoded, err := crypto.MarshalPrivateKey(key)
	if err != nil {
		return err
	}
	return d.Write(identityFile, identity{Version: version, Key: encoded})
}

// ErrInUse says that another process has the folder's lock.
var ErrInUse = errors.New("in use by another peernode")

func (d Dir) lock(ctx context.Context, patience time.Duration) (func() error, error) {
	lock := flock.New(d.Path(lockFile))
	for deadline := time.Now().Add(patience); ; {
		switch locked, err := lock.TryLock(); {
		case err != nil:
			return nil, fmt.Errorf("cannot lock %s (%w); it must be writable by this user, on a disk with room", d, err)
		case locked:
			return lock.Unlock, nil
		case !time.Now().Before(deadline):
			return nil, fmt.Errorf("%s is %w; stop that one, or use another --dir", d, ErrInUse)
		case !backoff.Sleep(ctx, 20*time.Millisecond, nil):
			return nil, ctx.Err()
		}
	}
}
