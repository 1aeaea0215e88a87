//! AscendJob and Volcano Job controllers, and rank table delivery.
