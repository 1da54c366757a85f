package inventory

import "time"

// ReadAt returns when the oldest read of some kinds began. It leaves out those that were never read,
// and returns the zero time if that is all of them.
func (inv *Inventory) ReadAt(kinds Kinds) (oldest time.Time) {
	for i, s := range inv.sources() {
		if at := s.lastRead(); kinds&(1<<i) != 0 && !at.IsZero() && (oldest.IsZero() || at.Before(oldest)) {
			oldest = at
		}
	}
	return oldest
}

// sources lists the sources in the order of their kinds.
func (inv *Inventory) sources() []refresher {
	return []refresher{inv.VMs, inv.LBUs, inv.Groups, inv.Subnets, inv.RouteTables, inv.PublicIPs, inv.NATs, inv.InternetServices}
}

func (s *Source[ID, T]) lastRead() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readAt
}
