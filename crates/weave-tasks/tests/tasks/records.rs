//! What the records in memory do beyond the contract.

use weave_tasks::{MemoryRecords, Records, records::Record};

#[tokio::test]
async fn evictable_records_make_room_oldest_first_and_never_push_out_another() {
    let records: &dyn Records = &MemoryRecords::new(64 << 10);
    let record = || Record::new(vec![0; 100], None);
    records.put("lasting", record()).await.unwrap();
    records.put("made lasting", record().evictable("alice")).await.unwrap();
    records.put("made lasting", record()).await.unwrap();
    records.put("bob's", record().evictable("bob")).await.unwrap();
    for number in 0..5000 {
        records.put(&number.to_string(), record().evictable("alice")).await.unwrap();
        records.put("renewed", record().evictable("alice")).await.unwrap();
    }
    for (key, is_kept) in [
        ("lasting", true),
        ("made lasting", true),
        ("renewed", true),
        ("bob's", true),
        ("4999", true),
        ("0", false),
    ] {
        assert_eq!(records.get(key).await.unwrap().is_some(), is_kept, "{key}");
    }
}
