package blind

// Unchecked returns a key with the same scales that accepts any product. It is for playing a thief, who runs whatever shares they have.
func (k *Key) Unchecked() *Key {
	blank := func(c check) check { return check{make([]uint64, len(c.out)), make([]uint64, len(c.in))} }
	unchecked := &Key{Layout: k.Layout}
	for _, site := range k.sites {
		site.forward, site.backward = blank(site.forward), blank(site.backward)
		unchecked.sites = append(unchecked.sites, site)
	}
	return unchecked
}
