/* corosync's installed headers include this one, which is not installed. They need only its size. */
struct list_head {
	void *links[2];
};
