package folder

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/member/revision"
	"github.com/gimbal/gimbal/internal/model/text"
)

type identity struct {
	Version int    `json:"version"`
	Key     []byte `json:"key"`
}

// Key returns the folder's private key and its peer ID.
func (d Dir) Key() (crypto.PrivKey, peer.ID, error) {
	var stored identity
	if err := d.Read(identityFile, &stored); errors.Is(err, fs.ErrNotExist) {
		return nil, "", d.lacks(identityFile, Manifest, Grant)
	} else if err != nil {
		return nil, "", err
	}
	if stored.Version > version {
		return nil, "", fmt.Errorf("%s has format %d and this peernode reads format %d; upgrade peernode", d, stored.Version, version)
	}
	key, err := crypto.UnmarshalPrivateKey(stored.Key)
	if err == nil {
		err = checkHalves(key)
	}
	if err != nil {
		return nil, "", d.Damaged(identityFile, err)
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

// checkHalves catches a changed byte, since a key is stored with its public half and still parses.
func checkHalves(key crypto.PrivKey) error {
	signature, err := key.Sign(nil)
	if sound, _ := key.GetPublic().Verify(nil, signature); err == nil && !sound {
		err = errors.New("the key's halves do not match")
	}
	return err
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

// lacks tells a lost file, by those that only come after it, from one that is yet to be written.
func (d Dir) lacks(name Name, later ...Name) error {
	if slices.ContainsFunc(later, d.Has) {
		return d.Missing(name)
	}
	return d.notJoined()
}

func (d Dir) notJoined() error {
	if Dir(filepath.Join(string(d), "publisher")).Has(Book) {
		return fmt.Errorf("%s holds several data folders; give --dir one of them, such as %s, or for a client a new one with --join", d, filepath.Join(string(d), "stage-0"))
	}
	state := "has not joined a model"
	if _, err := os.Stat(string(d)); err != nil {
		state = "does not exist"
	}
	return fmt.Errorf("%s %s; pass --join INVITE, or give --dir the folder that has joined, or for a founder the one that `peernode publish` wrote", d, state)
}

// Manifest returns the folder's model.
func (d Dir) Manifest() (*manifest.Manifest, error) {
	var value signed.Value[manifest.Description]
	if err := d.Read(Manifest, &value); errors.Is(err, fs.ErrNotExist) {
		return nil, d.lacks(Manifest, Grant, Book)
	} else if err != nil {
		return nil, err
	}
	m, err := manifest.Verify(value)
	if err != nil {
		return nil, d.Damaged(Manifest, err)
	}
	return m, nil
}

// CodecOf returns a revision's tokenizer and chat template.
func (d Dir) CodecOf(r *revision.Revision) (*text.Codec, error) {
	data, err := os.ReadFile(d.Path(TextOf(r)))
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

// Held returns the stage that a holder has. A client has none, and must not ask.
func (m Membership) Held() manifest.Stage { return m.Manifest.Held(m.Stage) }

// Membership reads and checks the key, the manifest and the grant.
func (d Dir) Membership() (Membership, error) {
	key, id, err := d.Key()
	if err != nil {
		return Membership{}, err
	}
	if d.Has(Book) {
		return Membership{}, fmt.Errorf("%s is the publisher's folder, for `invite`, `revoke` and `recover`; give --dir a holder's or a client's folder, or a new one with --join", d)
	}
	self := Membership{Key: key}
	if self.Manifest, err = d.Manifest(); err != nil {
		return self, err
	}
	if id == self.Manifest.Publisher {
		return self, d.Missing(Book)
	}
	if err := d.Read(Grant, &self.Grant); errors.Is(err, fs.ErrNotExist) {
		return self, d.lacks(Grant, Shard, Ledger)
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

// Spender is the client's folder through which a holder spends its earnings.
func (d Dir) Spender() Dir { return Dir(d.Path("client")) }
