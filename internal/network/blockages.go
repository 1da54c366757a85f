package network

// Blockage is one broken hop, with the paths that it stops.
type Blockage[P any] struct {
	Hop   Hop
	Paths []P
}

// Blockages groups paths by the hop that stops them, so that one cause is reported once. It keeps the order of the
// paths, and leaves out those for which brokenHop returns false.
func Blockages[P any](paths []P, brokenHop func(P) (Hop, bool)) []Blockage[P] {
	var found []Blockage[P]
	index := map[Hop]int{}
	for _, path := range paths {
		hop, isBroken := brokenHop(path)
		if !isBroken {
			continue
		}
		if _, isKnown := index[hop]; !isKnown {
			index[hop] = len(found)
			found = append(found, Blockage[P]{Hop: hop})
		}
		blockage := &found[index[hop]]
		blockage.Paths = append(blockage.Paths, path)
	}
	return found
}
