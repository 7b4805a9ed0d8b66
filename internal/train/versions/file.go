package versions

import (
	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

// Load reads the catalogue of a holder's folder, or of the publisher's. What is damaged is learnt again from other peers.
func Load(dir folder.Dir, m *manifest.Manifest, revoked func(custody.Member) bool) (*Catalogue, error) {
	c := NewCatalogue(m)
	c.revoked = revoked
	if _, err := folder.ReadOrSetAside(dir, folder.Versions, func(saved []Proof) error {
		_, err := c.merge(News{Proofs: saved})
		return err
	}); err != nil {
		return nil, err
	}
	_, err := folder.ReadOrSetAside(dir, folder.RecoveryKey, func(saved signed.Value[RecoveryKey]) error {
		_, err := c.SetRecoveryKey(saved)
		return err
	})
	if err == nil && !dir.Has(folder.Versions) && len(c.all()) > 0 { // What was sound in a damaged file.
		err = c.Save(dir)
	}
	return c, err
}

// Save writes the catalogue to a folder.
func (c *Catalogue) Save(dir folder.Dir) error {
	news := c.news()
	if len(news.Key.Payload) > 0 {
		if err := dir.Write(folder.RecoveryKey, news.Key); err != nil {
			return err
		}
	}
	if len(news.Proofs) == 0 {
		return nil
	}
	return dir.Write(folder.Versions, news.Proofs)
}
