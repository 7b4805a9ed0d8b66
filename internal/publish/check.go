package publish

import "github.com/gimbal/gimbal/internal/member/folder"

// Check returns what keeps a publisher's folder from inviting, revoking, updating or recovering. It takes no lock.
func Check(dir folder.Dir) error {
	p := &Publisher{dir: dir}
	if err := p.read(); err != nil {
		return err
	}
	if _, err := p.readText(); err != nil {
		return err
	}
	return dir.ReadIfPresent(folder.Updates, new([]pastUpdate))
}
