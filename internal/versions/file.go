package versions

import (
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/manifest"
)

// Load reads the catalogue of a holder's folder, or of the publisher's.
func Load(dir folder.Dir, m *manifest.Manifest, revoked func(custody.Member) bool) (*Catalogue, error) {
	c := NewCatalogue(m)
	c.revoked = revoked
	var saved News
	if err := dir.ReadIfPresent(folder.Versions, &saved.Proofs); err != nil {
		return nil, err
	}
	if _, err := c.merge(saved); err != nil {
		return nil, dir.Damaged(folder.Versions, err)
	}
	if err := dir.ReadIfPresent(folder.RecoveryKey, &saved.Key); err != nil {
		return nil, err
	}
	if _, err := c.SetRecoveryKey(saved.Key); err != nil {
		return nil, dir.Damaged(folder.RecoveryKey, err)
	}
	return c, nil
}

// Save writes the catalogue to a folder.
func (c *Catalogue) Save(dir folder.Dir) error {
	news := c.news()
	if len(news.Key.Payload) > 0 && !dir.Has(folder.RecoveryKey) {
		if err := dir.Write(folder.RecoveryKey, news.Key); err != nil {
			return err
		}
	}
	if len(news.Proofs) == 0 {
		return nil
	}
	return dir.Write(folder.Versions, news.Proofs)
}
